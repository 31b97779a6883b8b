// What `tilde doctor` finds. Nothing else notices a chunk store that fails while no one reads from it.
import type { OutputOf } from '../../src/operations/table/index.ts';
import type { Read } from '../api/read.ts';
import { counted } from '../ui/format.ts';
import { Loaded, Problem } from '../ui/states.tsx';

export function Checks({ query }: { query: Read<OutputOf<'doctor'>> }) {
  const checks = query.data?.checks ?? [];
  const troubled = checks.filter(({ outcome }) => outcome !== 'ok');
  if (query.data === undefined && !query.error)
    return <div className="summary dim">Checking MongoDB and the store…</div>;
  return (
    <Loaded query={query}>
      {troubled.map(({ name, outcome, detail, fix }, index) => (
        <Problem key={index} tone={outcome === 'failed' ? 'bad' : 'warn'} text={detail} fix={fix}>
          <strong>{name}:</strong>
        </Problem>
      ))}
      <div className="summary dim">
        {checks.length - troubled.length} of {counted(checks.length, 'check')} passed at{' '}
        {new Date(query.readAt).toLocaleTimeString('sv')}
        <button type="button" className="plain" onClick={query.retry}>
          Check again
        </button>
      </div>
    </Loaded>
  );
}
