// Stores batches of events. Entries, heads and the place in the stream commit together.

import { isDeepStrictEqual } from 'node:util';
import { find } from '../src/base/bson/raw.ts';
import { META_DATABASE } from '../src/base/database-names.ts';
import { TildeError } from '../src/base/errors.ts';
import { capturedCopies } from '../src/copies/copy.ts';
import { pendingIn } from '../src/copies/pending.ts';
import type { History } from '../src/history/history.ts';
import { stagedClientsFrom } from '../src/history/staged.ts';
import { append } from '../src/history/writer.ts';
import {
  type ChangeEvent,
  reachedAt,
  type StreamStart,
  secondsOf,
  timeOfToken,
} from '../src/upstream/change-stream.ts';
import { type Checkpoint, readCheckpoint, saveCheckpoint } from '../src/upstream/checkpoint.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { appendSlice } from './append-staged.ts';
import { Ledgers } from './authors/ledgers.ts';
import type { Needs } from './catalog-events.ts';
import { Feed } from './feed.ts';
import type { Markers, Waiter } from './markers.ts';
import { lostEvent } from './packed-events.ts';
import { Recorder, type RecorderParts } from './recorder.ts';

/** With nothing to store, the place in the stream is still saved this often. */
const IDLE_SAVE_MS = 2000;
/** Of one copy's pending collections, the largest first. MongoDB holds the filter against every write. */
const MOST_EXCEPTED = 32;

function markerSeq({ database, image }: ChangeEvent): number | undefined {
  const seq = database === META_DATABASE && image ? find(image, 'seq') : undefined;
  return seq && image?.readDoubleLE(seq.value);
}

const isJournalFailure = (error: unknown): boolean => String((error as { code?: unknown }).code).startsWith('SQLITE_');

export class Ingest {
  entries = 0;
  readonly ledgers = new Ledgers();
  /** It may be ahead of the saved one, where nothing lay between them. */
  checkpoint: Checkpoint;
  readonly #history: History;
  readonly #parts: RecorderParts;
  readonly #markers: Markers;
  readonly #report: (branch: number, needs: Needs) => void;
  #feeds = new Map<string, Feed>();
  #savedMs = 0;

  constructor(history: History, upstream: Upstream, markers: Markers, report: (branch: number, needs: Needs) => void) {
    this.#history = history;
    this.#parts = { history, upstream, ledgers: this.ledgers };
    this.ledgers.heldFrom = (database) => {
      const feed = this.#feeds.get(database);
      return feed && stagedClientsFrom(history.journal, feed.copy.branch);
    };
    this.#markers = markers;
    this.#report = report;
    this.checkpoint = readCheckpoint(history.journal);
    this.ledgers.inherited = this.checkpoint.written ?? reachedAt(this.checkpoint.start);
    this.#follow();
  }

  /** The databases that the stream must show, each with the collections that it need not. */
  get watched(): { database: string; except: string[] }[] {
    return [...this.#feeds].map(([database, { copy }]) => ({
      database,
      except: pendingIn(copy)
        .flatMap(({ name, stage, large }) => (large && stage !== 'settling' ? name : []))
        .slice(0, MOST_EXCEPTED),
    }));
  }

  get hasOpenTransaction(): boolean {
    return this.#feeds.values().some(({ recorder }) => recorder.openAt !== undefined);
  }

  /** Forgets all that a failed commit may have left in memory. */
  reload(): void {
    this.checkpoint = readCheckpoint(this.#history.journal);
    this.#feeds.clear();
    this.ledgers.clear();
    this.#follow();
  }

  /** Returns whether the stream needs another filter. */
  #follow(): boolean {
    const [before, { watched }] = [this.#feeds, this];
    this.#feeds = new Map();
    for (const copy of capturedCopies(this.#history.journal)) {
      const known = before.get(copy.database);
      const feed = known?.copy.branch === copy.branch ? known : new Feed(this.#parts, copy);
      feed.copy = copy;
      this.#feeds.set(copy.database, feed);
    }
    return !isDeepStrictEqual(watched, this.watched);
  }

  /** Returns false if the stream must be opened again, with another filter. The rest of the events then come again. */
  store(events: ChangeEvent[], token: Buffer): boolean {
    let start = 0;
    for (const [index, event] of this.#markers.hasActions ? events.entries() : []) {
      const seq = markerSeq(event);
      if (seq === undefined || !this.#markers.due(seq).some(({ action }) => action)) continue;
      this.#commit(events.slice(start, index + 1), event.token);
      if (this.#follow()) return false;
      start = index + 1;
    }
    this.#commit(events.slice(start), token);
    return true;
  }

  #commit(events: ChangeEvent[], token: Buffer): void {
    const { journal } = this.#history;
    const marker = events.findLast(({ database }) => database === META_DATABASE);
    const seq = (marker && markerSeq(marker)) ?? this.checkpoint.seq;
    const due = this.#markers.due(seq);
    const last = events.findLast(({ database }) => database !== META_DATABASE);
    const checkpoint = { start: Buffer.from(token), seq, written: last?.clusterTime ?? this.checkpoint.written };
    const idle = !last && !this.hasOpenTransaction;
    const needs = new Map<number, Needs>();
    let settle = due.map((waiter) => () => waiter.resolve(undefined));
    if (!idle || due.some(({ action }) => action) || performance.now() - this.#savedMs > IDLE_SAVE_MS) {
      journal.transaction(() => {
        this.#apply(events, timeOfToken(token), needs);
        settle = due.map((waiter) =>
          this.#act(waiter, marker ?? { clusterTime: timeOfToken(token), wallTimeMs: this.#history.now() }),
        );
        saveCheckpoint(journal, checkpoint);
      });
      this.#savedMs = performance.now();
    }
    this.checkpoint = checkpoint;
    this.ledgers.advance(events.at(-1)?.clusterTime);
    this.#markers.remove(due);
    for (const [branch, itsNeeds] of needs) this.#report(branch, itsNeeds);
    for (const each of settle) each();
    this.#markers.stored(events.at(-1)?.clusterTime ?? 0n);
  }

  /** Returns how to answer the waiter once the commit has succeeded. */
  #act(waiter: Waiter, { clusterTime, wallTimeMs }: Pick<ChangeEvent, 'clusterTime' | 'wallTimeMs'>): () => void {
    const { action } = waiter;
    try {
      const result = action && this.#history.journal.transaction(() => action(clusterTime, wallTimeMs));
      return () => waiter.resolve(result);
    } catch (error) {
      if (isJournalFailure(error)) throw error;
      return () => waiter.reject(error);
    }
  }

  #apply(events: ChangeEvent[], reached: bigint, needs: Map<number, Needs>): void {
    let branch = 0;
    const need = (): Needs => {
      const found = needs.get(branch) ?? { catalog: false };
      needs.set(branch, found);
      return found;
    };
    append(this.#history, (writerFor) => {
      for (const event of events) {
        const feed = this.#feeds.get(event.database);
        if (!feed || event.clusterTime < feed.since) continue;
        branch = feed.copy.branch;
        try {
          feed.apply(writerFor(branch), event, need);
          this.entries++;
        } catch (error) {
          if (isJournalFailure(error)) throw error;
          // The oplog still has the event. Skipping it would turn a bug into lost history, so capture stops before it.
          const what = `the ${event.type} event of ${event.name} in ${writerFor(branch).branch.alias}`;
          const hint = "Report this with the server's log. Nothing is lost while the oplog holds that event.";
          throw new TildeError('INTERNAL', `Capture failed on ${what}: ${String(error)}`, hint, { cause: error });
        }
      }
      for (const feed of this.#feeds.values()) feed.finish(writerFor, reached);
    });
  }

  /** Appends a slice of a branch's staged events, and returns whether any are left. Its copy may be gone by now. */
  appendStaged(branch: number): boolean {
    const feed = this.#feeds.values().find(({ copy }) => copy.branch === branch);
    const recorder = feed?.recorder ?? new Recorder(this.#parts, branch);
    let needs: Needs | undefined;
    let more: boolean;
    try {
      more = appendSlice(
        this.#history,
        recorder,
        reachedAt(this.checkpoint.start),
        () => (needs ??= { catalog: false }),
      );
    } catch (error) {
      if (feed) feed.recorder = new Recorder(this.#parts, branch);
      this.ledgers.clear();
      throw error;
    }
    if (needs) this.#report(branch, needs);
    if (!more) this.ledgers.onAdvance();
    return more;
  }

  /** Gives up on the events up to `start`, and records that on every live branch. */
  skipTo(start: StreamStart, reason: string): void {
    const { journal } = this.#history;
    const lostMs = secondsOf(this.checkpoint.start) * 1000;
    journal.transaction(() => {
      append(this.#history, (writerFor) => {
        for (const feed of this.#feeds.values()) {
          feed.record(writerFor(feed.copy.branch), lostEvent(reason, lostMs), () => ({ catalog: true }));
          feed.finish(writerFor, 0n);
        }
      });
      saveCheckpoint(journal, { start, seq: this.checkpoint.seq });
    });
    this.reload();
    this.ledgers.clear(BigInt(secondsOf(start) + 1) << 32n);
    for (const { copy } of this.#feeds.values()) this.#report(copy.branch, { catalog: true });
  }
}
