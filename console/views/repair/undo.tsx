// Takes back the writes of a command, an author or a range.
import type { OutputOf } from '../../../src/operations/table/index.ts';
import { Check, Field, type FormValues, rulesIn } from '../../ui/form.tsx';
import { count, counted } from '../../ui/format.ts';
import { Rehearsal } from '../../ui/rehearsal.tsx';
import { IdLink, Name } from '../../ui/text.tsx';
import { zoned } from '../../ui/typed.ts';
import { Outline } from './outline.tsx';

function Outcome({ of }: { of: OutputOf<'undo'> }) {
  const { alias, dryRun, from, to, reverted, skipped, unsure, reasons } = of;
  const documents = counted(reverted, 'document');
  const outcome = dryRun ? `It would take back ${documents} and skip` : `It took back ${documents} and skipped`;
  const unlisted = skipped + unsure - reasons.length;
  return (
    <Outline of={of} heading={`${outcome} ${count(skipped)}, for LSNs ${from} to ${to}.`}>
      {reasons.length > 0 && (
        <div className="notice warn">
          <ul aria-label="Skipped">
            {unsure > 0 && <li>It leaves {counted(unsure, 'write')} whose author is not certain.</li>}
            {reasons.map(({ collection, id, reason }, index) => (
              <li key={index}>
                Skipped: <Name of={collection} />{' '}
                {id !== undefined && <IdLink reference={alias} {...{ collection, id }} />}. <Name of={reason} />
              </li>
            ))}
            {unlisted > 0 && <li>And {count(unlisted)} more.</li>}
          </ul>
        </div>
      )}
    </Outline>
  );
}

interface UndoProps {
  alias: string;
  /** What its fields start with. */
  preset: FormValues;
  onClose: () => void;
}

export function Undo({ alias, preset, onClose }: UndoProps) {
  const field = (name: string, label: string, placeholder: string) => (
    <Field {...{ name, label, placeholder }} defaultValue={preset[name]} />
  );
  return (
    <Rehearsal
      operation="undo"
      on={alias}
      label="Undo"
      question={`Undo writes on ${alias}`}
      atOnce={!!(preset.command ?? preset.from)}
      input={({ command, user, app, actor, collection, from, to, byField, ...rules }) => ({
        alias,
        command: command === undefined ? undefined : Number(command),
        from: zoned(from, 'start'),
        to: zoned(to),
        byField: !!byField,
        ...{ user, app, actor, collection, ...rulesIn(rules) },
      })}
      // The range stays the one that was shown, though the head and "15m ago" move on.
      forReal={({ from, to, collections }, given) =>
        collections.length > 0 ? (given.from ? { from, to } : {}) : undefined
      }
      outcome={(result) => <Outcome of={result} />}
      onClose={onClose}
    >
      <p>It takes back the writes that fit every field below. Give a command, or say from where on.</p>
      <div className="fields">
        <Field name="command" label="Command" type="number" min={1} placeholder="Any" defaultValue={preset.command} />
        {field('from', 'From', 'An LSN, or 15m ago')}
        {field('to', 'To', 'The head')}
        {field('collection', 'Collection', 'All')}
        {field('user', 'User', 'Any')}
        {field('app', 'App', 'Any')}
        {field('actor', 'Actor', 'Any')}
      </div>
      <div className="checks">
        <Check name="byField" checked={!!preset.byField}>
          By field: keep later writes to a document's other fields
        </Check>
        <Check name="numbers">Take the difference out of a number that was written again</Check>
        <Check name="arrays">Take additions and removals out of an array that was written again</Check>
      </div>
    </Rehearsal>
  );
}
