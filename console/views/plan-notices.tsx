// What a reviewer must know of a plan besides its content.
import { addressOf, operationAddress } from '../address.ts';
import type { Plan } from '../api/types.ts';
import { Notice } from '../ui/states.tsx';
import { Name } from '../ui/text.tsx';

const NOTES: Partial<Record<Plan['state'], string>> = {
  stale: 'It cannot be applied. Preview the merge again: that keeps the choices that still fit.',
  expired: 'The plan has expired, and its conflicts and changes are gone. Preview the merge again.',
  discarded: 'The plan has been discarded, with its choices.',
  undone: 'This merge was applied, and then undone.',
};

export function SourceNotice({ plan: { state, source, sourceLsn, sourceSince } }: { plan: Plan }) {
  if (state === 'open' && sourceSince === 'deleted')
    return <Notice>{source} has been deleted since the preview. The plan can still be applied.</Notice>;
  if (sourceSince !== 'written' || (state !== 'open' && state !== 'applied')) return null;
  return (
    <Notice tone="warn">
      <p>
        <strong>{source} has been written since the preview.</strong>{' '}
        {state === 'open'
          ? 'The plan does not hold those writes, until you preview again.'
          : 'This merge did not bring those writes.'}{' '}
        <a href={addressOf('diff', source, { from: `${source}:${sourceLsn}` })}>See them</a>
      </p>
    </Notice>
  );
}

export function PlanNotices({ plan }: { plan: Plan }) {
  const { state, reason, online, target, targetSince } = plan;
  return (
    <>
      {NOTES[state] && (
        <Notice tone="warn">
          <p>
            <Name of={reason} /> {NOTES[state]}
          </p>
        </Notice>
      )}
      {online && (
        <Notice tone="warn">
          <p>
            <strong>A part of this plan stands in {target}.</strong>{' '}
            <a href={operationAddress(online.operation)}>Operation {online.operation}</a>{' '}
            {online.paused
              ? 'has paused. Go on, take that part back, or keep it and give up the rest.'
              : 'is applying it in batches.'}
          </p>
        </Notice>
      )}
      <SourceNotice plan={plan} />
      {state === 'open' && !online && targetSince === 'written' && (
        <Notice>
          {target} has been written since the preview, so ours may be out of date here. Applying keeps those writes, and
          stops at any that the plan would overwrite.
        </Notice>
      )}
    </>
  );
}
