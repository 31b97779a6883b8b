// Tells which pages of the journal have changed, from the headers of the frames in SQLite's log. It makes the
// checkpoints itself, so that no frame is overwritten before it has been seen.
import { closeSync, openSync, readSync } from 'node:fs';
import type Database from 'better-sqlite3';
import { PageSet } from './page-set.ts';
import { exactPoint, type Point, readStanding, type Standing, writeStanding } from './standing.ts';

const LOG_HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 24;
/** SQLite changes the salt whenever it starts the log again. */
const SALT_OFFSET = 16;
/** As SQLite's own default. */
const CHECKPOINT_FRAMES = 1000;

interface Checkpoint {
  busy: number;
  log: number;
  checkpointed: number;
}

export class PageTracker {
  /** The shipper takes pages out. */
  readonly changed = new PageSet();
  /** Grows with each commit that changes a page. */
  version = 0;
  onChange: (() => void) | undefined;
  /** What the file was when it was opened. */
  readonly openedAt: Point | undefined;
  readonly pageBytes: number;
  readonly #db: Database.Database;
  readonly #file: number;
  readonly #logState: Database.Statement<[], Checkpoint>;
  readonly #word = Buffer.alloc(8);
  /** For the pages in the log, the offset of their last image. */
  readonly #offsets = new Map<number, number>();
  #log: number | undefined;
  #salt = 0n;
  #frames = 0;
  #confirmed: { point: Point; version: number } | undefined;
  /** The file, without its log, holds every commit up to this segment, and none past this version. */
  #holds: { after: Point | undefined; upTo: number };
  #recorded: Standing['span'];

  /** `file` is a descriptor of the database. Nothing has been written to it yet. */
  constructor(db: Database.Database, file: number) {
    this.#db = db;
    this.#file = file;
    db.pragma('wal_autocheckpoint = 0');
    this.pageBytes = db.pragma('page_size', { simple: true }) as number;
    this.#logState = db.prepare('PRAGMA wal_checkpoint(NOOP)');
    const point = (this.openedAt = exactPoint(db.name));
    this.#confirmed = point && { point, version: 0 };
    this.#holds = { after: point, upTo: 0 };
    this.#recorded = point && { after: point, through: point };
    if (!point && readStanding(db.name)) writeStanding(db.name, {});
  }

  /** Makes the file a cluster's, which a follower may overwrite, as the source of a new replica. */
  enlist(): void {
    [this.#confirmed, this.#holds.after, this.#recorded] = [undefined, undefined, undefined];
    writeStanding(this.#db.name, {});
  }

  get pageCount(): number {
    return this.#db.pragma('page_count', { simple: true }) as number;
  }

  /** Takes note of the commits since the last call. Not for use inside a transaction. */
  scan(): void {
    const frames = this.#logState.get()!.log;
    if (frames <= 0) return this.#startAgain(0n);
    const log = (this.#log ??= openSync(`${this.#db.name}-wal`, 'r'));
    readSync(log, this.#word, 0, 8, SALT_OFFSET);
    if (this.#word.readBigUInt64BE() !== this.#salt) this.#startAgain(this.#word.readBigUInt64BE());
    if (frames === this.#frames) return;
    this.version++;
    for (; this.#frames < frames; this.#frames++) {
      const offset = LOG_HEADER_BYTES + this.#frames * (FRAME_HEADER_BYTES + this.pageBytes);
      if (readSync(log, this.#word, 0, 4, offset) < 4) {
        // Another program has emptied the log just now, so any page may have changed.
        this.changed.addUpTo(this.pageCount);
        this.#startAgain(0n);
        break;
      }
      const page = this.#word.readUInt32BE();
      this.changed.add(page);
      this.#offsets.set(page, offset + FRAME_HEADER_BYTES);
    }
    this.onChange?.();
  }

  #startAgain(salt: bigint): void {
    this.#salt = salt;
    this.#frames = 0;
    this.#offsets.clear();
  }

  /** It never fails, since the commit has not. What goes wrong here is met again by the next scan or checkpoint. */
  afterCommit(): void {
    try {
      const before = this.version;
      this.scan();
      if (this.version > before && this.#frames >= CHECKPOINT_FRAMES) this.checkpoint('PASSIVE');
    } catch {}
  }

  /** False if another program is reading the log. */
  checkpoint(mode: 'PASSIVE' | 'TRUNCATE'): boolean {
    this.scan();
    this.#holds.upTo = this.version;
    this.#record(undefined);
    const [{ busy, log, checkpointed }] = this.#db.pragma(`wal_checkpoint(${mode})`) as [Checkpoint];
    const isComplete = busy === 0 && log === checkpointed;
    if (isComplete) this.#holds.after = this.#confirmed?.point;
    this.#recordSpan();
    return isComplete;
  }

  /** Copies pages as they are now, back to back. The caller has just scanned. */
  read(pages: number[], into: Buffer): void {
    const size = this.pageBytes;
    for (let index = 0, count = 1; index < pages.length; index += count, count = 1) {
      const page = pages[index]!;
      const offset = this.#offsets.get(page);
      if (offset === undefined)
        while (pages[index + count] === page + count && !this.#offsets.has(page + count)) count++;
      const file = offset === undefined ? this.#file : this.#log!;
      const read = readSync(file, into, index * size, count * size, offset ?? (page - 1) * size);
      if (offset !== undefined && read < size) throw new Error(`Another program has emptied ${this.#db.name}-wal`);
      // SQLite does not write a free page at the end of the file.
      into.fill(0, index * size + read, (index + count) * size);
    }
  }

  /** The replica up to `point` is confirmed, and is the journal at `version`. */
  confirmed(point: Point, version: number): void {
    this.#confirmed = { point, version };
    if (version === this.#holds.upTo && this.#frames === 0) this.#holds.after = point;
    if (!this.#recorded || this.#holds.after === point) this.#recordSpan();
  }

  #recordSpan(): void {
    const [{ after, upTo }, confirmed] = [this.#holds, this.#confirmed];
    if (!after || !confirmed || confirmed.version < upTo) return;
    try {
      this.#record({ after, through: confirmed.point });
    } catch {
      // Without the record, a restart only has more to download.
    }
  }

  #record(span: Standing['span']): void {
    if (!span && !this.#recorded) return;
    if (span) this.#recorded = span;
    // A span that is lost only costs a download, but one that outlived a checkpoint would be wrong.
    writeStanding(this.#db.name, { span }, !span);
    this.#recorded = span;
  }

  close(): void {
    if (this.#log !== undefined) closeSync(this.#log);
    this.#log = undefined;
  }
}
