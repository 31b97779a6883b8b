// Replies to writes that a step-down has cut short, as a driver needs them in order to go on.
import { Double } from 'bson';
import { documentOf, elements, isNamed, serializeFields } from '../../src/base/bson/raw.ts';
import type { Request } from '../request.ts';
import { bodyOf, type Message, messageIn, opMsg, paths } from '../wire/message.ts';
import { type Link, NOT_PRIMARY } from './link.ts';

const STATEMENT_CODES = paths('writeErrors.*.code', 'cursor.firstBatch.*.code');
const KEPT_IN_FAILURE = ['topologyVersion', '$clusterTime', 'operationTime'];

/** The code with which a member that is stepping down refused a statement of this retryable write, or 0. */
export function refusedStatement({ retryLabel }: Request, reply: Message): number {
  if (retryLabel !== 'RetryableWriteError') return 0;
  const codes = STATEMENT_CODES.flatMap((path) => reply.all(reply.body, path)).map((code) => reply.number(code) ?? 0);
  return codes.find((code) => NOT_PRIMARY.has(code)) ?? 0;
}

/**
 * Drivers do not retry for a statement's error, even under the label, so it becomes the command's. A retry skips the
 * statements that were made.
 */
export function asRetryable(body: Buffer, code: number): Buffer {
  const errmsg = 'tilde: The primary stepped down during the write, which may have been made in part.';
  const kept = [...elements(body)].filter((field) => KEPT_IN_FAILURE.some((name) => isNamed(body, field, name)));
  return documentOf([
    serializeFields({ ok: new Double(0), errmsg, code, errorLabels: ['RetryableWriteError'] }),
    ...kept.map(({ start, end }) => body.subarray(start, end)),
  ]);
}

function asShutdown(body: Buffer): Buffer {
  const reply = messageIn(opMsg(body));
  for (const code of reply.all(reply.body, ['writeConcernError', 'code'])) reply.setInt32(code, 91);
  for (const name of reply.all(reply.body, ['writeConcernError', 'codeName']))
    reply.setText(name, 'ShutdownInProgress');
  return bodyOf(reply.toBuffer());
}

/**
 * The reply to a write that was made, but whose write concern a step-down cut short. A driver is about to repeat a
 * retryable one, once. If the primary has really changed, its other connections are dead too, and it replaces them only
 * for a code that means a shutdown.
 */
export async function afterStepDown({ context, retryLabel }: Request, link: Link, body: Buffer): Promise<Buffer> {
  return retryLabel === 'RetryableWriteError' && (await context.topology.hasLeft(link)) ? asShutdown(body) : body;
}
