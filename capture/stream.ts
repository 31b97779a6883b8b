// Drives the one change stream: opens it with the right filter, reads it in batches, and recovers from what stops it.
import { addAbortListener } from 'node:events';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { INSTALLATIONS, META_DATABASE } from '../src/base/database-names.ts';
import type { TildeError } from '../src/base/errors.ts';
import {
  type ChangeEvent,
  COPIED_DOCUMENTS,
  clusterTimeNow,
  OPTION_REFUSED_CODES,
  PATCHES,
  parseEvent,
  streamStage,
} from '../src/upstream/change-stream.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { type RawBatch, RawCursor } from '../src/upstream/cursor.ts';
import { explain, ignoring, isCode, STREAM_LOST_CODES, TOO_LARGE_CODES, unavailable } from '../src/upstream/errors.ts';
import { checkTested } from '../src/upstream/versions.ts';
import type { Ingest } from './ingest.ts';
import type { Markers } from './markers.ts';
import { fillThinned, THINNING } from './oversize.ts';

/** A batch is stored in one turn of the main thread, which takes about 35 ms at this size. */
const BATCH_EVENTS = 4096;
/** A batch of large documents is stored in several turns, of about this much each. */
const TURN_BYTES = 4 * 2 ** 20;
const AWAIT_MS = 1000;
/** A router hears from idle shards only this often, and a barrier needs all of them. */
const SHARDED_AWAIT_MS = 10;
/** While nobody waits, a trickle of writes gathers this long, and shares one commit. */
const GATHER_MS = 50;
const TRICKLE_EVENTS = 1000;
const TRICKLE_BYTES = 2 ** 20;
const RETRY_MS = { first: 20, most: 1000 };
/** MongoDB answers every second even with no events. Without an answer the stream is unhealthy, and later replaced. */
const OVERDUE_SECONDS = { unhealthy: 3, replaced: 10 };

function countForOneTurn(events: ChangeEvent[]): number {
  let bytes = 0;
  const last = events.findIndex(({ image, update }) => (bytes += (image ?? update)?.length ?? 0) >= TURN_BYTES);
  return last < 0 ? events.length : last + 1;
}

interface StreamParts {
  upstream: Upstream;
  installation: string;
  ingest: Ingest;
  markers: Markers;
  log: Logger;
  allowUntested: boolean;
}

export class Stream {
  readonly #parts: StreamParts;
  #error: TildeError | undefined;
  /** The batch that MongoDB owes. */
  #awaited: { seconds: number; cancel: AbortController } | undefined;
  /** It doubles with each replacement, since searching a long oplog for the next event does take long. */
  #patienceSeconds = OVERDUE_SECONDS.replaced;
  #lagMs = 0;
  #batchAtMs = Date.now();

  constructor(parts: StreamParts) {
    this.#parts = parts;
  }

  /** Why it is not running. */
  get error(): TildeError | undefined {
    const overdue = (this.#awaited?.seconds ?? 0) > OVERDUE_SECONDS.unhealthy;
    return this.#error ?? (overdue ? unavailable('its change stream does not answer') : undefined);
  }

  /** Call it every second. Counting calls leaves out the time for which this process itself stood still. */
  tick(): void {
    if (!this.#awaited || ++this.#awaited.seconds <= this.#patienceSeconds) return;
    this.#awaited.cancel.abort(unavailable(`its change stream gave no answer for ${this.#patienceSeconds} seconds`));
    this.#patienceSeconds *= 2;
  }

  async #await(batch: Promise<RawBatch>, cancel: AbortController): Promise<RawBatch> {
    this.#awaited = { seconds: 0, cancel };
    try {
      return await batch;
    } finally {
      this.#awaited = undefined;
    }
  }

  get lagSeconds(): number {
    const silentMs = Date.now() - this.#batchAtMs - (this.#error ? 0 : 2 * AWAIT_MS);
    return Math.max(this.#lagMs + Math.max(silentMs, 0), 0) / 1000;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { ingest, log } = this.#parts;
    let thin = false;
    let retryMs = RETRY_MS.first;
    while (!signal.aborted) {
      try {
        thin = await this.#follow(thin, signal).then(
          () => false,
          (error: unknown) => this.#getPast(error, thin),
        );
      } catch (cause) {
        if (signal.aborted) return;
        const error = explain(cause);
        retryMs = this.#error ? Math.min(retryMs * 2, RETRY_MS.most) : RETRY_MS.first;
        if (this.#error?.code !== error.code) log.error({ err: error }, 'Capture has stopped, and will keep trying');
        this.#error = error;
        await sleep(retryMs);
        if (!signal.aborted) ingest.reload();
      }
    }
  }

  /** Deals with an error that trying again would only repeat. Returns whether to go on with a thin stream. */
  async #getPast(error: unknown, thin: boolean): Promise<boolean> {
    const { upstream, ingest, markers, log } = this.#parts;
    const tooLarge = isCode(error, ...TOO_LARGE_CODES);
    if (tooLarge && !thin) return true;
    if (!tooLarge && !isCode(error, ...STREAM_LOST_CODES)) throw error;
    const reason = tooLarge ? 'a write was too large for the change stream' : 'the oplog no longer holds those writes';
    log.error({ err: error }, `Capture goes on from now and rescans every live branch, since ${reason}`);
    ingest.skipTo((await clusterTimeNow(upstream)) + 1n, reason);
    // The markers that were skipped will never arrive.
    markers.wait().catch(() => {});
    return false;
  }

  async #open(cursor: RawCursor, thin: boolean): Promise<RawBatch> {
    const { upstream, installation, ingest } = this.#parts;
    const marker = { 'ns.db': META_DATABASE, 'ns.coll': INSTALLATIONS, 'documentKey._id': installation };
    const copies = ingest.watched.map(({ database, except }) => ({
      'ns.db': database,
      ...(except.length > 0 && { $nor: except.map((name) => ({ 'ns.coll': name })) }),
    }));
    const stages = [
      // Atlas's shared clusters refuse `$in` here.
      { $match: { $or: [...copies, marker] } },
      ...(thin ? [THINNING] : []),
    ];
    const open = (more = {}) => {
      const first = streamStage(ingest.checkpoint.start, {
        allChangesForCluster: true,
        ...PATCHES,
        ...more,
      });
      return cursor.open({ aggregate: 1, pipeline: [first, ...stages], cursor: { batchSize: BATCH_EVENTS } });
    };
    const refused = ignoring(...OPTION_REFUSED_CODES);
    const batch = upstream.kind === 'sharded' ? undefined : await open(COPIED_DOCUMENTS).catch(refused);
    upstream.showsCopiedDocuments = batch !== undefined;
    return batch ?? (await open());
  }

  /** Reads until the filter must change. A `thin` stream empties the largest events, and reads only until it has made progress. */
  async #follow(thin: boolean, signal: AbortSignal): Promise<void> {
    const { upstream, markers, allowUntested } = this.#parts;
    // MongoDB may have been upgraded since the last stream opened. A rolling upgrade need not have broken that one.
    await upstream.describe(signal);
    checkTested(upstream, allowUntested);
    const more = { batchSize: BATCH_EVENTS, maxTimeMS: upstream.kind === 'sharded' ? SHARDED_AWAIT_MS : AWAIT_MS };
    const cancel = new AbortController();
    using _stop = addAbortListener(signal, () => cancel.abort(signal.reason));
    await using cursor = new RawCursor(upstream, 'admin', { signal: cancel.signal });
    let batch = await this.#await(this.#open(cursor, thin), cancel);
    while (cursor.isOpen) {
      const { documents } = batch;
      const bytes = documents.reduce((sum, { length }) => sum + length, 0);
      const busy = documents.length >= TRICKLE_EVENTS || bytes >= TRICKLE_BYTES;
      // MongoDB gathers the next batch while this one is stored, unless this one may change the filter.
      const ahead = busy && !thin && !markers.hasActions ? cursor.more(more) : undefined;
      ahead?.catch(() => {});
      if (ahead) await sleep(0);
      if (!(await this.#store(batch, thin)) || (thin && documents.length > 0)) return;
      if (!ahead) await this.#gather(documents.length);
      batch = await this.#await(ahead ?? cursor.more(more), cancel);
    }
  }

  async #gather(events: number): Promise<void> {
    const { ingest, markers } = this.#parts;
    if (events > 0 || ingest.hasOpenTransaction) await markers.pause(GATHER_MS, events === 1);
    // Nothing marks a transaction's end, so cause a later event.
    if (ingest.hasOpenTransaction && !markers.isAwaited) markers.wait().catch(() => {});
  }

  async #store({ documents, token }: RawBatch, thin: boolean): Promise<boolean> {
    const { upstream, ingest, markers, log } = this.#parts;
    let events = documents.map(parseEvent);
    const lastMs = events.at(-1)?.wallTimeMs;
    let open = true;
    do {
      const ready = events.slice(0, thin ? await fillThinned(upstream, events) : countForOneTurn(events));
      events = events.slice(ready.length);
      const end = (events.length === 0 && token) || ready.at(-1)?.token;
      if (end) open = ingest.store(ready, end);
      if (ready.length > 0) markers.progress();
      if (open && events.length > 0) await setImmediate();
    } while (open && events.length > 0);
    if (this.#error) log.info('Capture is running again');
    this.#error = undefined;
    // An empty batch shows that the stream has caught up.
    if (documents.length === 0) this.#patienceSeconds = OVERDUE_SECONDS.replaced;
    this.#batchAtMs = Date.now();
    this.#lagMs = lastMs === undefined ? 0 : this.#batchAtMs - lastMs;
    return open;
  }
}
