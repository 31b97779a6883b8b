// Reads a source's change stream, and knows up to which time it has had every event.
import { setTimeout as sleep } from 'node:timers/promises';
import { Long, Timestamp } from 'mongodb';
import {
  type ChangeEvent,
  COPIED_DOCUMENTS,
  clusterTimeNow,
  OPTION_REFUSED_CODES,
  operationTime,
  PATCHES,
  parseEvent,
  streamStage,
  timeOfToken,
} from '../../upstream/change-stream.ts';
import { type RawBatch, RawCursor } from '../../upstream/cursor.ts';
import { ignoring, STREAM_LOST_CODES } from '../../upstream/errors.ts';
import type { DatabaseSource } from './source.ts';

/** A place in the stream. A resume token would do, but it holds an `_id`, which a mask may hide. */
export interface Mark {
  time: bigint;
  /** How many of the events at that time have been taken. Infinity once that is known to be all. */
  taken: number;
}

export const after = (time: bigint): Mark => ({ time, taken: Infinity });
/** `witness` is the time of the last event that was followed, which an earlier image of the source would lack. */
export const encodeMark = ({ time, taken }: Mark, witness = 0n): string => `${time}:${taken}:${witness}`;

export function decodeMark(text: string): { mark: Mark; witness: bigint } {
  const [time = '0', taken, witness = '0'] = text.split(':');
  return { mark: { time: BigInt(time), taken: Number(taken) }, witness: BigInt(witness) };
}

/** Every event up to this time is behind the mark. */
export const wholeUpTo = ({ time, taken }: Mark): bigint => (taken === Infinity ? time : time - 1n);

export function advance(mark: Mark, events: ChangeEvent[]): Mark {
  let { time, taken } = mark;
  for (const { clusterTime } of events) [time, taken] = [clusterTime, clusterTime === time ? taken + 1 : 1];
  return { time, taken };
}

const BATCH_EVENTS = 4096;
/** A write to another database wakes no reader, so a command that has to get past one waits for up to `idle`. */
const AWAIT_MS = { idle: 100, hurried: 5 };
const NUDGE_MS = 25;
/** A write that has failed leaves the clock ahead of the oplog, so the wait for it to catch up has a limit. */
const COMMITTING_MS = 1000;
export const IDS_ONLY = [{ $unset: ['fullDocument', 'rawUpdateDescription'] }];

/** Opens a stream and reads nothing. Through a router that reaches every shard, and one that lacks `time` logs a no-op. */
async function touch({ upstream, database }: DatabaseSource, signal: AbortSignal, time?: bigint): Promise<bigint> {
  const client = upstream.cursorClient();
  const readConcern = { level: 'majority', ...(time && { afterClusterTime: new Timestamp(time) }) };
  const command = { aggregate: 1, pipeline: [{ $changeStream: {} }], cursor: { batchSize: 0 }, readConcern };
  const reply = await upstream.run(database, command, { client, signal });
  // The driver turns an id that happens to be small into a number, which MongoDB does not take for one.
  const kill = { killCursors: '$cmd.aggregate', cursors: [Long.fromValue(reply.cursor.id as Long | number)] };
  await upstream.run(database, kill, { client, signal });
  return (reply.$clusterTime?.clusterTime as Timestamp | undefined)?.toBigInt() ?? operationTime(reply);
}

/** No write that the source has acknowledged is later than this. */
export const latestTime = (source: DatabaseSource, signal: AbortSignal): Promise<bigint> =>
  source.upstream.kind === 'sharded' ? touch(source, signal) : clusterTimeNow(source.upstream, signal);

/** As `latestTime`, once every earlier write can be seen. A member reports a time while earlier ones are still committing. */
export async function visibleTime(source: DatabaseSource, signal: AbortSignal): Promise<bigint> {
  const time = await latestTime(source, signal);
  await touch(source, signal, time);
  return time;
}

/** As `latestTime`, but also past a write that can be seen and is not acknowledged yet. The clock ticks before it commits. */
export async function timeAfterSeen(source: DatabaseSource, signal: AbortSignal): Promise<bigint> {
  const clock = await touch(source, signal);
  for (const deadline = performance.now() + COMMITTING_MS; ; await sleep(AWAIT_MS.hurried)) {
    const time = await latestTime(source, signal);
    if (time >= clock || performance.now() > deadline) return time;
  }
}

export class Tail implements AsyncDisposable {
  /** Just after the last event that was handed out. */
  mark: Mark;
  /** Whether the last read found nothing more. */
  isDry = false;
  readonly #source: DatabaseSource;
  readonly #signal: AbortSignal;
  readonly #stages: object[];
  readonly #batchSize: number;
  #cursor: RawCursor | undefined;
  /** Events that were read, and lay past what was asked for. */
  #held: ChangeEvent[] = [];
  /** The events that a stream which starts at the mark's time repeats. */
  #repeated: Mark;
  /** The time of the last event that ended a stream, as dropping the database does. */
  #endedAt = -1n;
  /** The stream has shown everything up to here. */
  #shownUpTo = 0n;
  #nudge = { time: 0n, atMs: 0 };

  constructor(
    source: DatabaseSource,
    mark: Mark,
    signal: AbortSignal,
    stages: object[] = [],
    batchSize = BATCH_EVENTS,
  ) {
    this.#source = source;
    this.#signal = signal;
    this.#stages = stages;
    this.#batchSize = batchSize;
    this.mark = this.#repeated = mark;
  }

  async #open(): Promise<RawBatch> {
    const { upstream, database } = this.#source;
    await this.#cursor?.[Symbol.asyncDispose]();
    const cursor = new RawCursor(upstream, database, { signal: this.#signal });
    this.#cursor = cursor;
    const { time } = this.mark;
    this.#repeated = { ...this.mark };
    const open = (more = {}) =>
      cursor.open({
        aggregate: 1,
        pipeline: [streamStage(time === this.#endedAt ? time + 1n : time, { ...PATCHES, ...more }), ...this.#stages],
        cursor: { batchSize: this.#batchSize },
        // A new primary may not show that time yet, and its empty batch would then prove too much.
        ...(upstream.kind !== 'sharded' && {
          readConcern: { level: 'majority', afterClusterTime: new Timestamp(time) },
        }),
      });
    const refused = ignoring(...OPTION_REFUSED_CODES);
    const batch = upstream.kind === 'sharded' ? undefined : await open(COPIED_DOCUMENTS).catch(refused);
    upstream.showsCopiedDocuments = batch !== undefined;
    return batch ?? (await open());
  }

  /** A router holds an event back until every shard has a later one, which an idle shard logs only every 10 s. */
  async #hurryShards(): Promise<void> {
    if (performance.now() - this.#nudge.atMs < NUDGE_MS) return;
    const time = await touch(this.#source, this.#signal, this.#nudge.time || (await touch(this.#source, this.#signal)));
    this.#nudge = { time, atMs: performance.now() };
  }

  async #read(hurried: boolean): Promise<void> {
    const isSharded = this.#source.upstream.kind === 'sharded';
    if (hurried && isSharded && this.isDry) await this.#hurryShards();
    const more = { batchSize: this.#batchSize, maxTimeMS: hurried ? AWAIT_MS.hurried : AWAIT_MS.idle };
    const { documents, token } = await (this.#cursor?.isOpen ? this.#cursor.more(more) : this.#open());
    this.#held = documents.map(parseEvent).filter(({ type, clusterTime }) => {
      if (type !== 'invalidate') return clusterTime !== this.#repeated.time || this.#repeated.taken-- <= 0;
      this.#endedAt = this.#shownUpTo = clusterTime;
      return false;
    });
    this.isDry = documents.length === 0;
    if (!this.isDry || !token) return;
    // A member's batch is empty only between oplog entries, and its token then has the time of the last that it has read.
    // A router's token, and that of a stream which started at a time with no entry, is only the first time still to come.
    const time = timeOfToken(token);
    const shown = isSharded || time === this.#endedAt + 1n ? time - 1n : time;
    if (shown > this.#shownUpTo) this.#shownUpTo = shown;
  }

  /** The next events, which may be none. It hands out none that is later than `upTo`. */
  async next(hurried: boolean, upTo?: bigint): Promise<ChangeEvent[]> {
    if (this.#held.length === 0) await this.#read(hurried);
    const end = upTo === undefined ? -1 : this.#held.findIndex(({ clusterTime }) => clusterTime > upTo);
    const events = this.#held.splice(0, end < 0 ? Infinity : end);
    const shown = this.#held[0] ? this.#held[0].clusterTime - 1n : this.#shownUpTo;
    const whole = upTo !== undefined && upTo < shown ? upTo : shown;
    this.mark = advance(this.mark, events);
    if (whole >= this.mark.time) this.mark = after(whole);
    return events;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#cursor?.[Symbol.asyncDispose]();
  }
}

/** Whether the source's oplog reaches back to a time and has no event there. A stream that starts later cannot tell. */
export async function lacksEventAt(source: DatabaseSource, time: bigint, signal: AbortSignal): Promise<boolean> {
  await using tail = new Tail(source, { time, taken: 0 }, signal, IDS_ONLY, 1);
  while (wholeUpTo(tail.mark) < time) {
    const events = await tail.next(true, time).catch(ignoring(...STREAM_LOST_CODES));
    if (events?.length !== 0) return false;
  }
  return true;
}
