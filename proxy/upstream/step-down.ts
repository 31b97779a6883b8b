import type { Request } from '../request.ts';
import { bodyOf, messageIn, opMsg } from '../wire/message.ts';
import type { Link } from './link.ts';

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
