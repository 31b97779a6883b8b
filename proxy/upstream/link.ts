// One connection to the upstream. MongoDB answers a connection's requests in order, so the proxy's own commands simply
// queue with the client's, and run as the user who logged in there.
import { type Document, deserialize, serialize } from 'bson';
import { TildeError } from '../../src/base/errors.ts';
import { MAX_FRAME_BYTES } from '../limits.ts';
import { CODES, Refusal } from '../refusal.ts';
import type { Channel, ChannelEvents } from '../wire/channel.ts';
import { type Diversion, Framer, type FrameSink, ProtocolError } from '../wire/framer.ts';
import { bodyOf, Flag, Message, opMsg } from '../wire/message.ts';
import type { Dial } from './dial.ts';

/** The codes with which a member says that it has stepped down, or is shutting down. */
export const NOT_PRIMARY = new Set([91, 189, 10107, 11600, 11602, 13435, 13436]);

export interface ReplyReader {
  /** Nothing but this reply can tell the client what its request did. */
  readonly irreplaceable?: boolean;
  reply(message: Message): void;
  divert?(beginning: Buffer): Diversion | undefined;
  wake?(): void;
  failed?(error: Error): void;
}

const unavailable = (message: string) => new TildeError('UPSTREAM_UNAVAILABLE', message, 'Try again.');

/** MongoDB has refused a command of the proxy's own. */
class ErrandError extends TildeError {
  readonly upstreamCode: number;

  constructor({ code, errmsg }: Document) {
    super('INVALID_ARGUMENT', `MongoDB answered: ${errmsg}.`, 'Check the command.');
    this.upstreamCode = code as number;
  }
}

/** For `catch`: passes over MongoDB's refusal with this code, and nothing else. */
export const unlessRefused =
  (code: number) =>
  (error: unknown): undefined => {
    if (!(error instanceof ErrandError && error.upstreamCode === code)) throw error;
  };

/** Drivers act on an expired login and on a step-down, so those keep their meaning on the way to the client. */
function errorOf(reply: Document): Error {
  if (reply.code === CODES.ReauthenticationRequired) {
    return new Refusal('ReauthenticationRequired', 'The login has expired. Log in again.');
  }
  return NOT_PRIMARY.has(reply.code as number)
    ? unavailable(`MongoDB answered: ${reply.errmsg}.`)
    : new ErrandError(reply);
}

export class Link implements FrameSink, ChannelEvents {
  readonly host: string;
  readonly channel: Channel;
  open = true;
  /** Its client has left. */
  retired = false;
  readonly #framer = new Framer(this, MAX_FRAME_BYTES);
  readonly #readers: ReplyReader[] = [];
  readonly #lost: (error: Error) => void;
  #pins = 0;

  constructor(host: string, dial: Dial, lost: (error: Error) => void) {
    this.host = host;
    this.#lost = lost;
    this.channel = dial(host, this);
  }

  send(message: Message, reader: ReplyReader): void {
    this.#readers.push(reader);
    try {
      message.writeTo(this.channel);
      this.channel.flush();
    } catch (error) {
      this.closed(error as Error);
    }
  }

  /** Runs a command of the proxy's own, and rejects unless it succeeds. */
  async ask(command: Document | Buffer, timeoutMs: number): Promise<Document> {
    if (!this.open) throw unavailable(`The connection to ${this.host} is closed.`);
    const { promise, resolve, reject } = Promise.withResolvers<Buffer>();
    this.channel.write(opMsg(Buffer.isBuffer(command) ? command : serialize(command)));
    const first = this.#readers.push({ reply: (message) => resolve(message.toBuffer()), failed: reject }) === 1;
    const timer = setTimeout(() => {
      const error = unavailable(`${this.host} gave no answer in ${timeoutMs} ms.`);
      reject(error);
      // With no slow command ahead to explain it, the link has gone silent, and whatever follows would hang too.
      if (first && !this.channel.paused) this.closed(error);
    }, timeoutMs);
    const reply = deserialize(bodyOf(await promise.finally(() => clearTimeout(timer))), { useBigInt64: true });
    if (!reply.ok) throw errorOf(reply);
    return reply;
  }

  wake(): void {
    this.#readers[0]?.wake?.();
  }

  /** Closes it, though not at once under a write whose reply may still come. */
  dismiss(graceMs: number): void {
    if (!this.#readers[0]?.irreplaceable) return this.closed();
    const close = () => this.closed();
    this.ask({ ping: 1, $db: 'admin' }, graceMs).then(close, close);
  }

  /** Keeps the link after its client has left, for it is the only way to abort that user's transaction. */
  pin(): void {
    this.#pins++;
  }

  unpin(): void {
    if (--this.#pins === 0 && this.retired) this.closed();
  }

  retire(): void {
    this.retired = true;
    this.channel.resume();
    if (this.#pins === 0) this.closed();
  }

  data(bytes: Buffer, length: number): void {
    try {
      this.#framer.push(bytes, 0, length);
    } catch (error) {
      this.closed(error as Error);
    }
  }

  frame(bytes: Buffer, start: number, end: number): void {
    if (!this.open) return;
    const message = new Message(bytes, start, end);
    const reader = this.#readers[0];
    if (!reader) throw new ProtocolError('MongoDB sent a reply that nothing asked for.');
    this.answered(message);
    reader.reply(message);
  }

  divert(bytes: Buffer, start: number, end: number): Diversion | undefined {
    return this.#readers[0]?.divert?.(bytes.subarray(start, end));
  }

  /** In an exhaust chain the next reply belongs to the same request. A reader that diverted a reply calls this itself. */
  answered(reply: Message): void {
    if (!(reply.flags & Flag.moreToCome)) this.#readers.shift();
  }

  /** Also closes it from this side. */
  closed(error: Error = unavailable(`The connection to ${this.host} was closed.`)): void {
    if (!this.open) return;
    this.open = false;
    this.channel.destroy();
    for (const reader of this.#readers.splice(0)) reader.failed?.(unavailable(error.message));
    this.#lost(error);
  }
}
