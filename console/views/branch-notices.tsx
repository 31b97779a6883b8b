// What is amiss with a branch.
import { operationAddress, planAddress } from '../address.ts';
import type { BranchStatus } from '../api/types.ts';
import { counted } from '../ui/format.ts';
import { Notice, Problem } from '../ui/states.tsx';

export const BranchNotices = ({ status }: { status: BranchStatus }) => (
  <>
    {status.problem && (
      <Problem text={status.problem}>{status.capture === 'degraded' && <strong>Capture is degraded.</strong>}</Problem>
    )}
    {status.paused.map(({ operation, plan, documents }) => (
      <Notice key={operation} tone="warn">
        <p>
          A change in short batches has paused after {counted(documents, 'document')}.{' '}
          <a href={plan ? planAddress(status.alias, plan) : operationAddress(operation)}>
            See {plan ? `plan ${plan}` : `operation ${operation}`}.
          </a>
        </p>
      </Notice>
    ))}
  </>
);
