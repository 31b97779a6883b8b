// A standby's side of the replica. It writes pages into the journal's file, which SQLite does not have open meanwhile.
// Writing a segment again changes nothing, so after a crash it simply starts from where it last finished.
import { existsSync, writeSync } from 'node:fs';
import { open, readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { pMapIterable } from 'p-map';
import { unlessAborted } from '../../base/async/unless-aborted.ts';
import { within } from '../../base/async/within.ts';
import { hasCode, toTildeError } from '../../base/errors.ts';
import { syncFolderOf } from '../../base/state/files.ts';
import type { Journal } from '../journal/journal.ts';
import { migrations } from '../journal/schema.ts';
import { exactPoint, hasLog, readStanding, type Standing, writeStanding } from '../journal/standing.ts';
import type { NamedObjects } from '../store/named-objects.ts';
import { refuseForeign, refuseOtherCluster } from './foreign.ts';
import { openReplica, type ReplicaLocation } from './location.ts';
import { endOf, type Mark, wayTo } from './mark.ts';
import { fetchSegment, type Segment, unpackSegment } from './segment.ts';

const PARALLEL_GETS = 12;
/** So long a stop waits for segments that are being applied. Cut short, they leave a journal that only a standby can mend. */
const FINISH_MS = 2000;
const PROBE = 'probe';

export interface FollowingOptions extends ReplicaLocation {
  stateDir: string;
  /** Reads the lease's mark. A segment may be missing only because a newer base has replaced it. */
  latest?: () => Promise<Mark | undefined>;
  /** Whether a journal is this installation's. */
  isOwn?: (journal: Journal) => boolean;
  /** For tests. */
  objects?: NamedObjects;
  hook?: ((step: string) => void | Promise<void>) | undefined;
}

export interface FollowingStatus {
  /** The last segment of the mark that the journal was last brought to. Compare it with a mark's `last`. */
  position: number | null;
  segmentsLeft: number;
  /** Why the last try to catch up failed, until one succeeds. */
  problem: string | null;
}

/** False once a later release has led, and migrated the journal. Such a node can follow, but must not take the lease. */
export const canLead = (mark: Mark | undefined): boolean => !mark || mark.format <= migrations.length;

export class Follower {
  readonly #options: FollowingOptions;
  readonly #objects: NamedObjects;
  readonly #path: string;
  readonly #stop = new AbortController();
  readonly #status: FollowingStatus;
  #turn: Promise<unknown> = Promise.resolve();
  #isTidy = false;

  constructor(options: FollowingOptions, objects: NamedObjects) {
    this.#options = options;
    this.#objects = objects;
    this.#path = join(options.stateDir, 'journal.db');
    this.#status = { position: exactPoint(this.#path)?.seq ?? null, segmentsLeft: 0, problem: null };
  }

  /** Makes the journal exactly a confirmed mark, or the later one that `latest` gave. Calls take turns. */
  catchUp(mark: Mark): Promise<void> {
    const done = this.#turn.then(() => this.#reachLatest(mark));
    this.#turn = done.then(
      () => (this.#status.problem = null),
      (error: unknown) => (this.#status.problem = toTildeError(error).message),
    );
    return done;
  }

  status(): FollowingStatus {
    return { ...this.#status };
  }

  /** Resolves if the store takes a write from this node. */
  async probe(): Promise<void> {
    await this.#objects.put(PROBE, Buffer.from(PROBE));
    await this.#objects.delete(PROBE);
  }

  /** Nothing writes to the journal's file once this has resolved. */
  async close(): Promise<void> {
    if (readStanding(this.#path)?.torn) await within(FINISH_MS, this.#turn);
    this.#stop.abort();
    await this.#turn;
    await this.#objects.close();
  }

  async #reachLatest(mark: Mark): Promise<void> {
    try {
      await this.#reach(mark);
    } catch (error) {
      const latest = hasCode(error, 'CORRUPT') ? await this.#options.latest?.() : undefined;
      if (!latest || latest.first <= mark.first) throw error;
      await this.#reachLatest(latest);
    }
  }

  async #reach(mark: Mark): Promise<void> {
    const [path, end] = [this.#path, endOf(mark)];
    this.#stop.signal.throwIfAborted();
    const standing = readStanding(path);
    if (!standing && existsSync(path)) refuseForeign(path);
    const { anew, segments } = wayTo(mark, standing?.span);
    const { isOwn } = this.#options;
    if (anew && isOwn && !this.#isTidy && standing && existsSync(path)) refuseOtherCluster(path, isOwn);
    await this.#tidy();
    if (anew || segments.length > 0 || standing?.torn || hasLog(path)) {
      if (anew) await this.#rebuild(segments);
      else await this.#update(segments, { after: standing!.span!.after, through: end });
      await this.#options.hook?.('replica applied');
      writeStanding(path, { span: { after: end, through: end } });
    }
    this.#status.position = mark.last;
  }

  /** What this node cached or spilled while it led may be erased by the next leader, who cannot reach it here. */
  async #tidy(): Promise<void> {
    if (this.#isTidy) return;
    for (const folder of ['cache', 'spill'].map((name) => join(this.#options.stateDir, name))) {
      const names = existsSync(folder) ? await readdir(folder) : [];
      for (const name of names) await rm(join(folder, name), { recursive: true, force: true });
    }
    this.#isTidy = true;
  }

  async #removeLog(): Promise<void> {
    const files = ['-wal', '-shm'].map((suffix) => this.#path + suffix).filter((file) => existsSync(file));
    for (const file of files) await rm(file);
    if (files.length > 0) syncFolderOf(this.#path);
  }

  async #update(segments: string[], span: Standing['span']): Promise<void> {
    // If the replica turns out to be damaged, the log of a former leader is the only other copy of those commits.
    if (hasLog(this.#path)) for await (const _segment of this.#read(segments));
    await this.#write(this.#path, 'r+', segments, async () => {
      writeStanding(this.#path, { span, torn: true });
      await this.#removeLog();
    });
  }

  /** The old file stays until the new one is whole. */
  async #rebuild(segments: string[]): Promise<void> {
    const rebuilt = join(this.#options.stateDir, 'spill', 'rebuilt.db');
    try {
      await this.#write(rebuilt, 'w', segments);
      writeStanding(this.#path, { torn: true });
      await this.#removeLog();
      await rename(rebuilt, this.#path);
      syncFolderOf(this.#path);
    } finally {
      await rm(rebuilt, { force: true });
    }
  }

  async *#read(names: string[]): AsyncGenerator<Segment> {
    const read = async (name: string) => unpackSegment(await fetchSegment(this.#objects, name));
    const segments = pMapIterable(names, read, { concurrency: PARALLEL_GETS })[Symbol.asyncIterator]();
    for (let left = names.length; left > 0; this.#status.segmentsLeft = --left) {
      this.#status.segmentsLeft = left;
      yield (await unlessAborted(segments.next(), this.#stop.signal)).value as Segment;
    }
  }

  /** `begin` runs once there is something to write, so a store that is down leaves the file whole. */
  async #write(path: string, flags: string, names: string[], begin?: () => Promise<void>): Promise<void> {
    await using file = await open(path, flags, 0o600);
    let length: number | undefined;
    if (names.length === 0) await begin?.();
    for await (const { pageBytes, pageCount, pages, images } of this.#read(names)) {
      if (length === undefined) await begin?.();
      for (let index = 0, count = 1; index < pages.length; index += count, count = 1) {
        const page = pages[index]!;
        while (pages[index + count] === page + count) count++;
        writeAll(file.fd, images.subarray(index * pageBytes, (index + count) * pageBytes), (page - 1) * pageBytes);
      }
      length = pageCount * pageBytes;
      await this.#options.hook?.('replica segment');
    }
    if (length !== undefined) await file.truncate(length);
    await file.sync();
  }
}

/** A disk that fills up takes a part without an error. */
function writeAll(file: number, bytes: Buffer, position: number): void {
  for (let done = 0; done < bytes.length; ) done += writeSync(file, bytes, done, bytes.length - done, position + done);
}

/** Sends the store no request. The journal must not be open while it catches up. */
export const followReplica = async (options: FollowingOptions): Promise<Follower> =>
  new Follower(options, options.objects ?? (await openReplica(options)));
