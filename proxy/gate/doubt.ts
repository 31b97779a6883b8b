// Replies that are not taken at their word. A command that MongoDB runs late can meet a copy that has left its branch,
// and then a read shows the wrong data, and a write is acknowledged although it is lost.
import { within } from '../../src/base/async/within.ts';
import { outcomeUnknown, Refusal, upstreamLost } from '../refusal.ts';
import type { Request } from '../request.ts';
import type { Message } from '../wire/message.ts';

/** `checkRetry` doubts retries for a few minutes only. A write that is older than this is not offered for one. */
const RETRY_WITHIN_MS = 60_000;

/** Drivers do not retry this. MongoDB would answer a retry as it did the first time, whatever database that named. */
const maybeStranded = (): Refusal =>
  new Refusal(
    'OperationFailed',
    'The write was held up while its branch may have changed working copies, so it may or may not be in the branch. Read the data to find out.',
  );

/** Whether a leader may have stopped waiting for this request, because the lease has run out since it was sent. */
export function outlivedLease({ context: { permit }, bindings, transaction, silent }: Request, sentAtMs: number) {
  if (!permit || permit.heldSince(sentAtMs) || silent) return false;
  return !!transaction || bindings.some(({ gate }) => gate);
}

/** The refusal for a write that was sent, and whose reply is lost or in doubt. */
export function unknownOutcome(request: Request, sentAtMs: number): Refusal {
  const { transaction, written, context } = request;
  const isOld = performance.now() - sentAtMs > RETRY_WITHIN_MS && outlivedLease(request, sentAtMs);
  // No reply to a repeated commit shows that it is one, so `checkRetry` could not judge it.
  const isHomeless = transaction && !written.every((database) => context.routes.to(database));
  return isOld || isHomeless ? maybeStranded() : outcomeUnknown();
}

/** Resolves once the lease is renewed, if it was only paused. It rejects if the router was evicted, or cannot tell. */
export async function vouchFor(request: Request, sentAtMs: number): Promise<void> {
  const { permit, limits } = request.context;
  const renewed = permit?.renewed;
  if (renewed) await within(limits.leaseWaitMs, renewed);
  if (outlivedLease(request, sentAtMs)) throw request.lasts ? unknownOutcome(request, sentAtMs) : upstreamLost();
}

/** The refusal for a retried write that MongoDB says it has made before, if that may have been in the branch's last copy. */
export function checkRetry({ written, bindings }: Request, reply: Message): Refusal | undefined {
  if (written.length === 0 || !bindings.some(({ route }) => route?.doubtUntil && route.doubtUntil > Date.now()))
    return undefined;
  const wasMade = reply.get(reply.body, 'retriedStmtIds') ?? reply.get(reply.body, 'retriedStmtId');
  return wasMade && maybeStranded();
}
