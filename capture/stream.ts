// Drives the one change stream: opens it with the right filter, reads it in batches, and recovers from what stops it.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { INSTALLATIONS, META_DATABASE } from '../src/base/database-names.ts';
import type { TildeError } from '../src/base/errors.ts';
import { clusterTimeNow, parseEvent, streamStage } from '../src/upstream/change-stream.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { type RawBatch, RawCursor } from '../src/upstream/cursor.ts';
import { Code, explain, isCode } from '../src/upstream/errors.ts';
import { recoverImages } from './images.ts';
import type { Ingest } from './ingest.ts';
import type { Markers } from './markers.ts';

const BATCH_EVENTS = 8192;
const AWAIT_MS = 1000;
/** A router hears from idle shards only this often, and a barrier needs all of them. */
const SHARDED_AWAIT_MS = 10;
/** While nobody waits, a trickle of writes gathers this long, and shares one commit. */
const GATHER_MS = 50;
const TRICKLE_EVENTS = 1000;
const TRICKLE_BYTES = 2 ** 20;
const RETRY_MS = { first: 20, most: 1000 };
/** Errors that mean that a single event is too large to deliver. */
const TOO_LARGE = [Code.documentTooLarge, 7_182_500];

export interface StreamParts {
  upstream: Upstream;
  installation: string;
  ingest: Ingest;
  markers: Markers;
  log: Logger;
}

export class Stream {
  /** Why it is not running. */
  error: TildeError | undefined;
  readonly #parts: StreamParts;
  #lagMs = 0;
  #batchAtMs = Date.now();

  constructor(parts: StreamParts) {
    this.#parts = parts;
  }

  get lagSeconds(): number {
    const silentMs = Date.now() - this.#batchAtMs - (this.error ? 0 : 2 * AWAIT_MS);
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
        retryMs = this.error ? Math.min(retryMs * 2, RETRY_MS.most) : RETRY_MS.first;
        if (this.error?.code !== error.code) log.error({ err: error }, 'Capture has stopped, and will keep trying');
        this.error = error;
        await sleep(retryMs);
        if (!signal.aborted) ingest.reload();
      }
    }
  }

  /** Deals with an error that trying again would only repeat. Returns whether to go on without images. */
  async #getPast(error: unknown, thin: boolean): Promise<boolean> {
    const { upstream, ingest, markers, log } = this.#parts;
    const tooLarge = isCode(error, ...TOO_LARGE);
    if (tooLarge && !thin) return true;
    if (!tooLarge && !isCode(error, Code.streamHistoryLost, Code.streamFatal, Code.cappedPositionLost)) throw error;
    const reason = tooLarge ? 'a write was too large for the change stream' : 'the oplog no longer holds those writes';
    log.error({ err: error }, `Capture goes on from now and rescans every live branch, since ${reason}`);
    ingest.skipTo((await clusterTimeNow(upstream)) + 1n, reason);
    // The markers that were skipped will never arrive.
    markers.wait().catch(() => {});
    return false;
  }

  /** Reads until the filter must change. A `thin` stream has no images, and reads only until it has made progress. */
  async #follow(thin: boolean, signal: AbortSignal): Promise<void> {
    const { upstream, installation, ingest, markers } = this.#parts;
    const marker = { 'ns.db': META_DATABASE, 'ns.coll': INSTALLATIONS, 'documentKey._id': installation };
    const images = { $cond: [{ $eq: ['$ns.db', META_DATABASE] }, '$fullDocument', '$$REMOVE'] };
    const pipeline = [
      streamStage(ingest.checkpoint.start, { allChangesForCluster: true, fullDocument: 'whenAvailable' }),
      { $match: { $or: [{ 'ns.db': { $in: ingest.databases } }, marker] } },
      { $unset: 'updateDescription' },
      ...(thin ? [{ $set: { fullDocument: images } }] : []),
    ];
    const more = { batchSize: BATCH_EVENTS, maxTimeMS: upstream.kind === 'sharded' ? SHARDED_AWAIT_MS : AWAIT_MS };
    await using cursor = new RawCursor(upstream, 'admin', { signal });
    let batch = await cursor.open({ aggregate: 1, pipeline, cursor: { batchSize: BATCH_EVENTS } });
    while (cursor.isOpen) {
      const { documents } = batch;
      const bytes = documents.reduce((sum, { length }) => sum + length, 0);
      const busy = documents.length >= TRICKLE_EVENTS || bytes >= TRICKLE_BYTES;
      // MongoDB gathers the next batch while this one is stored, unless this one may change the filter.
      const ahead = busy && !thin && !markers.hasActions ? cursor.more(more) : undefined;
      ahead?.catch(() => {});
      if (ahead) await sleep(0);
      if (!(await this.#store(batch)) || (thin && documents.length > 0)) return;
      if (!ahead) await this.#gather(documents.length > 0);
      batch = await (ahead ?? cursor.more(more));
    }
  }

  async #gather(trickling: boolean): Promise<void> {
    const { ingest, markers } = this.#parts;
    if (trickling || ingest.hasOpenTransaction) await markers.pause(GATHER_MS);
    // Nothing marks a transaction's end, so cause a later event.
    if (ingest.hasOpenTransaction && !markers.isAwaited) markers.wait().catch(() => {});
  }

  async #store({ documents, token }: RawBatch): Promise<boolean> {
    const { upstream, ingest, markers, log } = this.#parts;
    let events = documents.map(parseEvent);
    const lastMs = events.at(-1)?.wallTimeMs;
    let open = true;
    do {
      const ready = events.slice(0, await recoverImages(upstream, events));
      events = events.slice(ready.length);
      const end = (events.length === 0 && token) || ready.at(-1)?.token;
      if (end) open = ingest.store(ready, end);
      if (ready.length > 0) markers.progress();
    } while (open && events.length > 0);
    if (this.error) log.info('Capture is running again');
    this.error = undefined;
    this.#batchAtMs = Date.now();
    this.#lagMs = lastMs === undefined ? 0 : this.#batchAtMs - lastMs;
    return open;
  }
}
