// Brings back some documents, or a collection, as they were.
import { Counts } from '../../ui/changes.tsx';
import { Field, type FormValues, linesIn, TextBox } from '../../ui/form.tsx';
import { Rehearsal } from '../../ui/rehearsal.tsx';
import { Name } from '../../ui/text.tsx';
import { zoned } from '../../ui/typed.ts';
import { Outline } from './outline.tsx';

export const Revert = ({ alias, preset, onClose }: { alias: string; preset: FormValues; onClose: () => void }) => (
  <Rehearsal
    operation="revert"
    on={alias}
    label="Revert"
    question={`Revert on ${alias}`}
    atOnce={!!preset.collection && !!preset.to}
    input={({ collection = '', to = '', id }) => ({
      alias,
      collection,
      to: zoned(to),
      id: id ? linesIn(id) : undefined,
    })}
    forReal={({ to, collections }) => (collections.length > 0 ? { to } : undefined)}
    outcome={(result) => (
      <Outline
        of={result}
        heading={
          <>
            {result.dryRun ? 'It would revert' : 'It reverted'} <Name of={result.collection} /> to {result.to}:{' '}
            <Counts of={result.summary} none="no changes" />.
          </>
        }
      />
    )}
    onClose={onClose}
  >
    <p>Unlike an undo, a revert skips nothing. It overwrites later writes to the documents that it brings back.</p>
    <div className="fields">
      <Field name="collection" label="Collection" defaultValue={preset.collection} required />
      <Field name="to" label="Back to" placeholder="An LSN, a pin or 1h ago" defaultValue={preset.to} required />
    </div>
    <TextBox
      name="id"
      label="Only these _ids, one on each line"
      placeholder="The whole collection"
      defaultValue={preset.id}
    />
  </Rehearsal>
);
