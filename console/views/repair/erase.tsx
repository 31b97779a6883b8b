// Removes every version of some documents from a project.
import type { OutputOf } from '../../../src/operations/table/index.ts';
import { useMay } from '../../api/access.ts';
import type { OpenDialog } from '../../ui/dialog.tsx';
import { Field, type FormValues, linesIn, TextBox } from '../../ui/form.tsx';
import { counted } from '../../ui/format.ts';
import { Rehearsal } from '../../ui/rehearsal.tsx';
import { Advice, Notice } from '../../ui/states.tsx';
import { Name } from '../../ui/text.tsx';

type Erasure = OutputOf<'erase'>;

const isFound = ({ projects }: Erasure) => projects.some(({ documents }) => documents > 0);

function Reached({ of }: { of: Erasure['projects'][number] }) {
  const { project, collections, documents, versions, live, plans, operations } = of;
  const copies = live.map(({ alias, adopted }) => (adopted ? `${alias} (the adopted database ${adopted})` : alias));
  return (
    <ul className="card">
      <li>
        <strong>{project}</strong>: {counted(versions, 'version')} of {counted(documents, 'document')} in{' '}
        <Name of={collections.join(', ')} />
      </li>
      {live.length > 0 && (
        <li>
          Live data in <Name of={copies.join(', ')} />
        </li>
      )}
      {plans.length > 0 && <li>All the records of these plans: {plans.join(', ')}</li>}
      {operations.length > 0 && <li>Their records in these operations: {operations.join(', ')}</li>}
    </ul>
  );
}

function Outcome({ of }: { of: Erasure }) {
  const { dryRun, projects, outOfReach } = of;
  if (!isFound(of))
    return (
      <Notice tone="warn">No branch or pin has a version of these documents. Check the ids and their types.</Notice>
    );
  return (
    <>
      <Notice tone={dryRun ? 'warn' : 'good'}>
        <strong>
          {dryRun
            ? 'Nothing has been changed. This would be erased from every branch and pin, and cannot be undone:'
            : 'This has been erased from every branch and pin:'}
        </strong>
      </Notice>
      {projects.map((each) => (
        <Reached key={each.project} of={each} />
      ))}
      {outOfReach.map((text) => (
        <div className="card dim" key={text}>
          Out of reach: <Advice text={text} />
        </div>
      ))}
    </>
  );
}

interface EraseProps {
  project: string;
  preset?: FormValues;
  open: OpenDialog;
}

export function EraseButton({ project, preset = {}, open }: EraseProps) {
  const draw = (onClose: () => void) => (
    <Rehearsal
      operation="erase"
      label="Erase for good"
      question={`Erase documents from ${project}`}
      atOnce={!!preset.collection && !!preset.id}
      input={({ collection = '', id }) => ({ project, collection, id: linesIn(id) })}
      forReal={(dryRun) => (isFound(dryRun) ? { yes: true } : undefined)}
      outcome={(result) => <Outcome of={result} />}
      onClose={onClose}
    >
      <p>
        This removes every version of the documents, from live data and from history, as a privacy request may demand.
      </p>
      <Field name="collection" label="Collection" defaultValue={preset.collection} required />
      <TextBox name="id" label="The _ids, one on each line" defaultValue={preset.id} required />
    </Rehearsal>
  );
  return (
    useMay('erase') && (
      <button type="button" onClick={() => open(draw)}>
        Erase…
      </button>
    )
  );
}
