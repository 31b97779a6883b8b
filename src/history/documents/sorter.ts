import { randomUUID } from 'node:crypto';
import { type FileHandle, open, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { type Batches, BatchReader } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import type { Key } from '../../base/bson/key.ts';
import type { History } from '../history.ts';

/** A document, or the news that it is gone. */
export interface Revision {
  key: Key;
  image: Buffer;
  deleted: boolean;
  /** Its place in a capped collection, or 0. */
  order: number;
  /** Set where `image` is a patch. A sort keeps those apart, in order, since their document may not be in it. */
  patchLsn?: number | undefined;
}

/** A key that sorts as a whole number does. Outputs' manifests store it. */
export const ordinalKey = (number: number): Key => String(number).padStart(16, '0');

/** The rule of replay: the later revision wins, and an update keeps its document's place. */
export function fold(earlier: Revision | undefined, later: Revision): Revision {
  return later.order === 0 && earlier?.order && !later.deleted ? { ...later, order: earlier.order } : later;
}

/** How the revisions of one key combine. It must be associative. */
export type Fold = (earlier: Revision | undefined, later: Revision) => Revision;

/** What a revision costs in memory besides its image. */
const OVERHEAD_BYTES = 256;
const FRAME_BYTES = 64 * 1024;
/** Runs that are merged at once. Each holds a frame in memory meanwhile. */
const FAN_IN = 64;
const RECORD_HEADER_BYTES = 15;
const [DELETED, PATCH] = [1, 2];

/** Part of the spill file, in key order. Merging `FAN_IN` runs of one level makes one of the next. */
interface Run {
  level: number;
  frames: { offset: number; length: number }[];
}

function encodeFrame(revisions: Revision[], bytes: number): Buffer {
  const frame = Buffer.allocUnsafe(bytes);
  let at = 0;
  for (const { key, image, deleted, order, patchLsn } of revisions) {
    frame.writeUInt16LE(key.length, at);
    frame.writeUInt32LE(image.length, at + 2);
    frame.writeDoubleLE(patchLsn ?? order, at + 6);
    frame[at + 14] = deleted ? DELETED : patchLsn ? PATCH : 0;
    at += RECORD_HEADER_BYTES;
    at += frame.write(key, at, 'latin1');
    frame.set(image, at);
    at += image.length;
  }
  return frame;
}

function decodeFrame(frame: Buffer): Revision[] {
  const revisions: Revision[] = [];
  for (let at = 0; at < frame.length; ) {
    const imageStart = at + RECORD_HEADER_BYTES + frame.readUInt16LE(at);
    const end = imageStart + frame.readUInt32LE(at + 2);
    const [number, kind] = [frame.readDoubleLE(at + 6), frame[at + 14]];
    revisions.push({
      key: frame.toString('latin1', at + RECORD_HEADER_BYTES, imageStart),
      image: frame.subarray(imageStart, end),
      deleted: kind === DELETED,
      order: kind === PATCH ? 0 : number,
      patchLsn: kind === PATCH ? number : undefined,
    });
    at = end;
  }
  return revisions;
}

async function* mergeTwo(
  earlier: Batches<Revision>,
  later: Batches<Revision>,
  combine: Fold,
): AsyncGenerator<Revision[]> {
  await using lefts = new BatchReader(earlier);
  await using rights = new BatchReader(later);
  /** The next of the later stream, once it has taken in earlier ones. */
  let folded: Revision | undefined;
  for (;;) {
    const [hasLeft, hasRight] = [(await lefts.fill()) !== undefined, (await rights.fill()) !== undefined];
    if (!hasLeft && !hasRight) return;
    const merged: Revision[] = [];
    for (;;) {
      const [a, b] = [lefts.item, folded ?? rights.item];
      if ((hasLeft && !a) || (hasRight && !b)) break;
      if (a && (!b || a.key <= b.key)) {
        lefts.advance();
        if (a.key === b?.key && !b.patchLsn) folded = combine(a, b);
        else merged.push(a);
      } else if (b) {
        rights.advance();
        merged.push(b);
        folded = undefined;
      }
    }
    if (merged.length > 0) yield merged;
  }
}

/** Merges streams that are given oldest first. */
function mergeAll(streams: Batches<Revision>[], combine: Fold): Batches<Revision> {
  if (streams.length === 1 && streams[0]) return streams[0];
  const half = streams.length >> 1;
  const [earlier, later] = [mergeAll(streams.slice(0, half), combine), mergeAll(streams.slice(half), combine)];
  return mergeTwo(earlier, later, combine);
}

/** Sorts any number of revisions by key in bounded memory, and folds those of one key in the order they were added. */
export class Sorter implements AsyncDisposable {
  readonly #history: Pick<History, 'sizes' | 'spillDir'>;
  readonly #fold: Fold;
  readonly #runs: Run[] = [];
  #held: Revision[] = [];
  #heldBytes = 0;
  /** The highest key of the newest run. */
  #lastKey = '';
  #file: FileHandle | undefined;
  #fileBytes = 0;

  constructor(history: Pick<History, 'sizes' | 'spillDir'>, combine: Fold = fold) {
    this.#history = history;
    this.#fold = combine;
  }

  async add(revisions: Revision[]): Promise<void> {
    for (const revision of revisions) {
      this.#held.push(revision);
      this.#heldBytes += revision.image.length + OVERHEAD_BYTES;
    }
    await (this.#heldBytes >= this.#history.sizes.sortBytes ? this.#spill() : breathe());
  }

  /** Can be read more than once. */
  sorted(): Batches<Revision> {
    return mergeAll([...this.#runs.map((run) => this.#read(run)), this.#slices(this.#sortHeld())], this.#fold);
  }

  #sortHeld(): Revision[] {
    const folded: Revision[] = [];
    for (let revision of this.#held.sort((a, b) => (a.key < b.key ? -1 : a.key > b.key ? 1 : 0))) {
      while (!revision.patchLsn && folded.at(-1)?.key === revision.key) revision = this.#fold(folded.pop(), revision);
      folded.push(revision);
    }
    this.#held = folded;
    return folded;
  }

  async *#slices(revisions: Revision[]): AsyncGenerator<Revision[]> {
    for (let start = 0; start < revisions.length; start += 512) {
      await breathe();
      yield revisions.slice(start, start + 512);
    }
  }

  async #spill(): Promise<void> {
    const revisions = this.#sortHeld();
    this.#held = [];
    this.#heldBytes = 0;
    // Ascending keys, as in a bulk load, extend one run and need no merge.
    const extended = (revisions[0]?.key ?? '') > this.#lastKey ? this.#runs.at(-1) : undefined;
    const frames = await this.#write(this.#slices(revisions));
    if (extended) extended.frames.push(...frames);
    else this.#runs.push({ level: 0, frames });
    for (let level = 0; this.#runs.at(-FAN_IN)?.level === level; level++) {
      const merged = mergeAll(
        this.#runs.splice(-FAN_IN).map((run) => this.#read(run)),
        this.#fold,
      );
      this.#runs.push({ level: level + 1, frames: await this.#write(merged) });
    }
  }

  async #write(source: Batches<Revision>): Promise<Run['frames']> {
    if (!this.#file) {
      const path = join(this.#history.spillDir, `sort-${randomUUID()}`);
      this.#file = await open(path, 'wx+', 0o600);
      // With no name it goes when it is closed, even by a crash.
      await unlink(path);
    }
    const frames: Run['frames'] = [];
    for await (const revisions of source) {
      const encoded: Buffer[] = [];
      const offset = this.#fileBytes;
      let [start, bytes] = [0, 0];
      for (const [index, revision] of revisions.entries()) {
        bytes += RECORD_HEADER_BYTES + revision.key.length + revision.image.length;
        if (bytes < FRAME_BYTES && index < revisions.length - 1) continue;
        encoded.push(encodeFrame(revisions.slice(start, index + 1), bytes));
        frames.push({ offset: this.#fileBytes, length: bytes });
        this.#fileBytes += bytes;
        [start, bytes] = [index + 1, 0];
      }
      // Joining the frames first would copy them, and each large buffer brings a full collection nearer.
      const { bytesWritten } = await this.#file.writev(encoded);
      // A full disk may take only a part, and says so when it is given the rest.
      if (bytesWritten < this.#fileBytes - offset)
        await this.#file.writeFile(Buffer.concat(encoded).subarray(bytesWritten));
      this.#lastKey = revisions.at(-1)?.key ?? this.#lastKey;
    }
    return frames;
  }

  async *#read(run: Run): AsyncGenerator<Revision[]> {
    for (const { offset, length } of run.frames) {
      const frame = Buffer.allocUnsafe(length);
      const read = await this.#file?.read(frame, 0, length, offset);
      if (read?.bytesRead !== length) throw new Error('A spill file was cut short.');
      yield decodeFrame(frame);
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#file?.close();
  }
}

/** Sorts a stream. */
export async function* sortChanges(
  history: Pick<History, 'sizes' | 'spillDir'>,
  source: Batches<Revision>,
): AsyncGenerator<Revision[]> {
  await using sorter = new Sorter(history);
  for await (const revisions of source) await sorter.add(revisions);
  yield* sorter.sorted();
}
