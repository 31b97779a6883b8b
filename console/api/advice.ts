// The server's hints are written for the command line. This says them in the console's terms.
import { addressOf, operationAddress } from '../address.ts';

interface Sentence {
  text: string;
  /** The page where it can be done. */
  address?: string;
}

type Saying = (...found: string[]) => Sentence;

const say = (text: string) => () => ({ text });
const operation = (text: string, id?: string) => ({ text, address: operationAddress(id) });
const branch = (text: string, alias?: string) => ({ text, address: addressOf('timeline', alias) });

const SAYINGS: [RegExp, Saying][] = [
  [
    /^(?:Run|Rename one of them).* tilde merge resolve \d+ --ours (\d+)/,
    (n) => ({ text: `Rename one of them and preview again, or choose Ours for conflict ${n}.` }),
  ],
  [/^Run:? `?tilde merge preview/, say('Choose Preview again.')],
  [/^Settle them with `tilde merge resolve/, say('Settle them, or choose a side for all of them.')],
  [
    /^See the current values with `tilde merge show/,
    say('They are listed under Conflicts. Settle them, and apply again.'),
  ],
  [
    /^See `tilde merge show .* settle those/,
    say('They are listed under Conflicts. Settle those with Ours, Value or Remove.'),
  ],
  [
    /^Settle its conflicts with --ours/,
    say('Settle its conflicts with Ours, or change it on either branch and preview again.'),
  ],
  [/^Choose --ours or --theirs/, say('Choose Ours or Theirs.')],
  [/^Choose --ours, --theirs or --set/, say('Choose Ours, Theirs or Value.')],
  [/^Finish it with `tilde merge apply/, say("Finish it on that plan's page.")],
  [
    /^`tilde op undo (\d+)[^`]*` takes (?:back the|that) part/,
    (id) => operation(`Undoing operation ${id} takes that part back.`, id),
  ],
  [/^(?:First run|Run|To have it back, run): tilde op undo (\d+)$/, (id) => operation(`Undo operation ${id}.`, id)],
  [/^Name (?:the|another) branch .*--into/, say('Name the branch to merge into.')],
  [/^Preview this merge without --numbers/, say('Preview this merge without adding numbers.')],
  [/^(?:Repeat this with|An undo or a revert can go with) --online/, say('Choose to go in short batches.')],
  [/[Ss]top those writers, and .*--writers-stopped/, say('Stop those writers, and confirm that here.')],
  [/^With the URI of a user who may write there/, say('Give the URI of a user who may write there.')],
  [/[lL]eave --collection out/, say('Check the name, or leave the collection out.')],
  [/^See:? `?tilde status ([\w~-]+)/, (alias) => branch(`See ${alias}.`, alias)],
  [/^(?:See|Run):? `?tilde (?:status|doctor)`?\.?$/, () => ({ text: 'See Health.', address: addressOf('health') })],
  [/^See:? `?tilde op (?:list|show (\d+))/, (id) => operation('See Operations.', id)],
  [
    /^See:? `?tilde (?:branch|pin) list ([\w-]+)/,
    (project) => ({ text: `See the branches of ${project}.`, address: addressOf('branches', project) }),
  ],
  [/`tilde cluster status`/, () => ({ text: 'See the cluster.', address: addressOf('cluster') })],
  [/^`tilde op list` shows whether/, () => operation('Operations shows whether it ran.')],
  [
    /tilde project set [\w-]+ --source/,
    () => ({ text: 'Replace its credentials under Sources.', address: addressOf('sources') }),
  ],
  [
    /^Work on a branch of your own/,
    say('Work on a branch of your own, preview its merge, and ask an admin to apply it.'),
  ],
  [/^See: tilde merge list/, say("See the project's merges.")],
  [/^`tilde log(?: [\w~-]+)?` /, say('The timeline lists the entries.')],
];

/** The options that a dialog has a field for, by the words that stand at that field. */
const FIELDS = new Map(
  Object.entries({
    ...Object.fromEntries(['from', 'to', 'into', 'collection', 'actor', 'command', 'write-back'].map((x) => [x, x])),
    id: '_id',
    ttl: 'time to live',
    backup: 'keep its present state as',
    import: 'copy it once',
    rescan: 'accept another database',
    online: 'short batches',
    'numbers add': 'numbers add',
    'schema-only': 'only the schema',
  }),
);

export const withoutFlags = (text: string) =>
  text.replace(/(?<=^| )--(numbers add|[a-z-]+)/g, (flag, name: string) =>
    FIELDS.has(name) ? `“${FIELDS.get(name)}”` : flag,
  );

const COMMAND_LINE = /(?:^|[\s`])(?:--[a-z]|tilde [a-z])/;

/** What has no place in the console is kept apart, as `commandLine`. */
export function adviceIn(hint: string): { here: Sentence[]; commandLine: string } {
  const here: Sentence[] = [];
  const rest: string[] = [];
  for (const text of hint.split(/(?<=[.?]) (?=[A-Z`])/).filter(Boolean)) {
    const [pattern, saying] = SAYINGS.find(([each]) => each.test(text)) ?? [];
    if (saying) here.push(saying(...(pattern?.exec(text)?.slice(1) ?? [])));
    else if (COMMAND_LINE.test(withoutFlags(text))) rest.push(text);
    else here.push({ text: withoutFlags(text) });
  }
  return { here, commandLine: rest.join(' ') };
}
