import { splitCaller } from '../../base/callers.ts';
import type { OperationRecord } from '../../history/records/operations.ts';
import type { Call } from '../table/define.ts';

/** A token does not inherit the operations of an earlier one of its name. */
export function isOwn(
  record: OperationRecord | undefined,
  { caller, access }: Pick<Call, 'access' | 'caller'>,
): boolean {
  const { user } = splitCaller(caller);
  if (!record || user === null || splitCaller(record.caller).user !== user) return false;
  return record.startedAt >= (access.token?.createdAt ?? 0);
}
