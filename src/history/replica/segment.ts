// A segment is a BLAKE3 hash of its name and the rest, and then a body, which may be in one zstd frame. The body holds the
// page size, the file's length in pages, the number of pages that follow, their numbers, and their images.
import { promisify } from 'node:util';
import { constants, zstdCompress, zstdDecompress } from 'node:zlib';
import { Blake3Hasher } from '@napi-rs/blake-hash';
import { TildeError } from '../../base/errors.ts';
import type { PageTracker } from '../journal/page-tracker.ts';
import type { NamedObjects } from '../store/named-objects.ts';

const HASH_BYTES = 32;
const HEADER_BYTES = 12;
const NUMBER_BYTES = 4;
const UNPACK_STEP_BYTES = 2 ** 20;
const ZSTD_MAGIC = 0xfd2fb528;
/** A body of more than four samples stays plain, unless the one from its middle shrinks to this share. */
const SAMPLE_BYTES = 2 ** 16;
const WORTH_COMPRESSING = 0.75;

const [compress, decompress] = [promisify(zstdCompress), promisify(zstdDecompress)];

export interface Segment {
  pageBytes: number;
  pageCount: number;
  pages: number[];
  images: Buffer;
}

const checksum = (name: string, body: Buffer): Buffer => new Blake3Hasher().update(name).update(body).digestBuffer();

/** A segment with the pages as they are now, and room for its checksum. */
export function copyPages(tracker: PageTracker, pageCount: number, pages: number[]): Buffer {
  const start = HASH_BYTES + HEADER_BYTES + pages.length * NUMBER_BYTES;
  const plain = Buffer.allocUnsafe(start + pages.length * tracker.pageBytes);
  for (const [index, value] of [tracker.pageBytes, pageCount, pages.length, ...pages].entries())
    plain.writeUInt32LE(value, HASH_BYTES + index * NUMBER_BYTES);
  tracker.read(pages, plain.subarray(start));
  return plain;
}

function squeeze(bytes: Buffer): Promise<Buffer> {
  // This level takes half the time of level 1, and still removes the unused parts of pages.
  const params = { [constants.ZSTD_c_compressionLevel]: -5 };
  return compress(bytes, { params, chunkSize: bytes.length + 1024, pledgedSrcSize: bytes.length });
}

/** In bulk, most pages hold blocks, which are compressed already. Trying again would cost capture a tenth of its speed. */
async function isDense(body: Buffer): Promise<boolean> {
  if (body.length <= 4 * SAMPLE_BYTES) return false;
  const middle = body.length >> 1;
  return (await squeeze(body.subarray(middle, middle + SAMPLE_BYTES))).length > WORTH_COMPRESSING * SAMPLE_BYTES;
}

/** It may give back what `copyPages` made. */
export async function packSegment(name: string, plain: Buffer): Promise<Buffer> {
  const [room, body] = [plain.subarray(0, HASH_BYTES), plain.subarray(HASH_BYTES)];
  const stored = (await isDense(body)) ? plain : Buffer.concat([room, await squeeze(body)]);
  checksum(name, stored.subarray(HASH_BYTES)).copy(stored);
  return stored;
}

function corrupt(objects: NamedObjects, name: string, what: string): TildeError {
  return new TildeError(
    'CORRUPT',
    `Segment ${name} of the journal's replica in ${objects.label} ${what}.`,
    'If a node leads, run `tilde verify`, which writes the replica anew. Otherwise start a node that was current, put ' +
      'the object back, or restore a backup.',
  );
}

/** The checked body of a segment, as it is stored. */
export async function fetchSegment(objects: NamedObjects, name: string): Promise<Buffer> {
  const stored = await objects.get(name);
  if (!stored) throw corrupt(objects, name, 'is missing');
  const body = stored.subarray(HASH_BYTES);
  if (!checksum(name, body).equals(stored.subarray(0, HASH_BYTES)))
    throw corrupt(objects, name, 'is damaged: its content does not match its checksum');
  return body;
}

export async function unpackSegment(body: Buffer): Promise<Segment> {
  const chunkSize = Math.min(UNPACK_STEP_BYTES, 16 * body.length + 1024);
  const plain = body.readUInt32LE() === ZSTD_MAGIC ? await decompress(body, { chunkSize }) : body;
  const [pageBytes, pageCount, length] = [plain.readUInt32LE(0), plain.readUInt32LE(4), plain.readUInt32LE(8)];
  const pages = Array.from({ length }, (_, index) => plain.readUInt32LE(HEADER_BYTES + index * NUMBER_BYTES));
  return { pageBytes, pageCount, pages, images: plain.subarray(HEADER_BYTES + length * NUMBER_BYTES) };
}
