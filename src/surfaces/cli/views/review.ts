import { describePart, previewCommand } from '../../../features/merge/plans/part-names.ts';
import type { OutputOf } from '../../../operations/table/index.ts';
import { changeLines, collectionLines, conflictLines, summaryOf } from './changes.ts';
import { count, moment, say, table, verdict, warning, wayBack, writeBackFlag } from './layout.ts';
import { bsonText, paint } from './terminal.ts';
import type { Views } from './view.ts';

type Plan = OutputOf<'merge.resolve'>;

function* planLines({
  plan,
  source,
  target,
  state,
  summary,
  conflicts,
  unresolved,
  numbers,
  arrays,
  part,
  ...status
}: Plan): Generator<string> {
  yield paint(
    'bold',
    say`Plan ${plan}: ${source} (theirs) into ${target} (ours)${state === 'open' ? '' : `, ${state}`}`,
  );
  yield `${summaryOf(summary)}; ${conflicts ? `${count(conflicts, 'conflict')}, ${unresolved} open` : 'no conflicts'}`;
  if (status.reason) yield paint('yellow', say`${status.reason}`);
  if (status.online)
    yield `Operation ${status.online.operation} has applied a part of it, and ${status.online.paused ? 'is paused' : 'is running'}.`;
  if (state === 'open' && status.sourceSince === 'written')
    yield paint(
      'yellow',
      say`${source} has been written since LSN ${status.sourceLsn}. The plan does not hold those writes.`,
    );
  if (part) yield say`It merges ${describePart(part)}.`;
  const rules = [numbers && 'numbers add', arrays && 'arrays combine'].filter(Boolean);
  if (rules.length > 0) yield `Where both sides changed them, ${rules.join(' and ')}.`;
}

function* warningLines({ warnings }: Pick<OutputOf<'merge.show'>, 'warnings'>): Generator<string> {
  for (const { message, examples } of warnings) {
    yield* ['', warning(message), `  For example: ${examples.map((id) => bsonText(id)).join(', ')}`];
  }
}

function nextStep({ plan, source, target, state, unresolved, appliedBy, part, writeBack }: Plan): string {
  const apply = `tilde merge apply ${plan}${writeBackFlag(writeBack)}`;
  if (state === 'applied' && appliedBy !== null) return wayBack(appliedBy, writeBack);
  if (state !== 'open') return say`Next: ${previewCommand(source, target, part)}`;
  if (unresolved > 0) return `Next: tilde merge resolve ${plan}, or ${apply} --strategy ours|theirs`;
  return `Next: tilde merge changes ${plan} to read it, and ${apply}`;
}

export const reviewViews: Views = {
  *diff({ from, to, summary, collections, changes }, { first }) {
    if (first) yield* [paint('bold', say`--- ${from}`), paint('bold', say`+++ ${to}`), summaryOf(summary)];
    yield* collectionLines(collections);
    yield* changeLines(changes);
  },
  *'merge.preview'(plan) {
    yield* planLines(plan);
    if (plan.kept > 0) yield `Kept ${count(plan.kept, 'choice')} from an earlier plan.`;
    yield* collectionLines(plan.collections);
    yield* warningLines(plan);
    for (const conflict of plan.items) yield* ['', ...conflictLines(conflict)];
    const rest = plan.conflicts - plan.items.length;
    if (rest > 0) yield* ['', `${count(rest, 'more conflict')}: tilde merge show ${plan.plan} --all`];
    yield* ['', nextStep(plan)];
  },
  *'merge.show'(plan, { first }) {
    if (first) yield* [...planLines(plan), ...collectionLines(plan.collections), ...warningLines(plan)];
    for (const conflict of plan.items) yield* ['', ...conflictLines(conflict)];
    if (!plan.next) yield* ['', nextStep(plan)];
  },
  'merge.changes': ({ changes }) => changeLines(changes),
  'merge.resolve': (plan) => [...planLines(plan), nextStep(plan)],
  'merge.apply': ({ source, target, part, summary, head, operation, writeBack }) => [
    say`Merged ${source}${part ? ` (${describePart(part)})` : ''} into ${target}: ${summaryOf(summary)}. Its head is ${head}.`,
    wayBack(operation, writeBack),
  ],
  'merge.discard': ({ plan, source, target }) => [say`Discarded plan ${plan}, of ${source} into ${target}.`],
  'merge.list': ({ plans }) =>
    table(
      plans.map(({ plan, source, target, state, conflicts, unresolved, summary, createdAt, part, online }) => ({
        plan,
        source,
        target,
        state: online ? `${online.paused ? 'paused' : 'running'} in operation ${online.operation}` : verdict(state),
        changes: `+${summary.added} ~${summary.modified} -${summary.removed}`,
        conflicts,
        open: unresolved,
        created: moment(createdAt),
        ...(plans.some((each) => each.part) && { part: part ? describePart(part) : 'all' }),
      })),
    ),
};
