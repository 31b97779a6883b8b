// Traces all of a trail's documents in one pass: its entries are sorted by key, and folded a step at a time.
import { LRUCache } from 'lru-cache';
import { type Batches, rebatch } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { closingOffset } from '../../base/bson/raw.ts';
import { blockIds, inSpan, readBlock } from '../blocks.ts';
import { LOOKUP_BATCH } from '../documents/lookup.ts';
import { type Revision, Sorter } from '../documents/sorter.ts';
import type { History } from '../history.ts';
import type { Span } from '../lineage.ts';
import { decodeSignature, encodeSignature, type Signature } from './credit.ts';
import { Signatures } from './signatures.ts';
import type { SignedStep, Trace } from './trace.ts';
import { startTraces, type Trail } from './trail.ts';

/** A collection's entries in some spans (newest first), oldest first and a block at a time. */
export async function* signedSteps(history: History, spans: Span[], collection: number): AsyncGenerator<SignedStep[]> {
  const signatures = new Signatures(history, collection);
  for (const span of spans.toReversed()) {
    for (const id of blockIds(history.journal, span, collection)) {
      const entries = readBlock(history, id).entries.filter(({ lsn }) => inSpan(span, lsn));
      yield entries.map(({ lsn, time, actor, image, deleted, patch }) => {
        return { lsn, time, actor, image, deleted, patch, signature: signatures.of(span.branch, lsn) };
      });
      await breathe();
    }
  }
}

// In the sort, an item is its kind, a time, an image, and then the actor and the signature as text.
const [PUT, DELETE, PATCH, QUESTION] = [0, 1, 2, 3];
const IMAGE_AT = 9;

function sortable(key: Key, lsn: number, kind: number, time: number, image: Buffer, text = ''): Revision {
  const bytes = Buffer.allocUnsafe(IMAGE_AT + image.length + Buffer.byteLength(text));
  bytes[0] = kind;
  bytes.writeDoubleLE(time, 1);
  bytes.set(image, IMAGE_AT);
  bytes.write(text, IMAGE_AT + image.length);
  // A sort keeps patches apart and in order, so everything poses as one.
  return { key, image: bytes, deleted: false, order: 0, patchLsn: lsn };
}

class StepCodec {
  readonly #encoded = new WeakMap<Signature, string>();
  readonly #decoded = new LRUCache<string, Pick<SignedStep, 'actor' | 'signature'>>({ max: 1024 });

  encode({ lsn, time, actor, image, deleted, patch, signature }: SignedStep): Revision {
    if (signature && !this.#encoded.has(signature)) this.#encoded.set(signature, encodeSignature(signature));
    const text = `${signature ? this.#encoded.get(signature) : ''}\n${actor}`;
    return sortable(documentKey(image), lsn, deleted ? DELETE : patch ? PATCH : PUT, time, image, text);
  }

  decode({ image: bytes, patchLsn: lsn = 0 }: Revision): SignedStep {
    const end = closingOffset(bytes, IMAGE_AT) + 1;
    const text = bytes.toString('utf8', end);
    let who = this.#decoded.get(text);
    if (!who) {
      const cut = text.indexOf('\n');
      who = { actor: text.slice(cut + 1), signature: cut > 0 ? decodeSignature(text.slice(0, cut)) : undefined };
      this.#decoded.set(text, who);
    }
    const [kind, time, image] = [bytes[0], bytes.readDoubleLE(1), bytes.subarray(IMAGE_AT, end)];
    return {
      lsn,
      time,
      image,
      deleted: kind === DELETE,
      patch: kind === PATCH,
      actor: who.actor,
      signature: who.signature,
    };
  }
}

/** Asks for one document's trace. `data` comes back with it. */
export interface Question {
  key: Key;
  data: Buffer;
}

/** Up to so many documents' keys are held, so that the others' entries need no sorting. */
const FEW_QUESTIONS = 20_000;

export interface Traced {
  key: Key;
  trace: Trace;
  /** The data of its questions, in their order. */
  asked: Buffer[];
}

/** In key order: the documents that are asked for, or without questions, those that have entries. */
export async function* traceAll(trail: Trail, questions?: Batches<Question>): AsyncGenerator<Traced[]> {
  const { history } = trail.start;
  const codec = new StepCodec();
  await using sorter = new Sorter(history);
  const few = new Set<Key>();
  for await (const batch of questions ?? []) {
    for (const { key } of batch) if (few.size <= FEW_QUESTIONS) few.add(key);
    await sorter.add(batch.map(({ key, data }) => sortable(key, 1, QUESTION, 0, data)));
  }
  if (questions && few.size === 0) return;
  const isWanted = ({ image }: SignedStep) => !questions || few.size > FEW_QUESTIONS || few.has(documentKey(image));
  for await (const steps of signedSteps(history, trail.spans, trail.collection.id))
    await sorter.add(steps.filter(isWanted).map((step) => codec.encode(step)));

  // The documents that a batch looks up may be far larger than its entries, so each batch sizes the next.
  const limits = { ...LOOKUP_BATCH, items: 4 };
  let open: Traced | undefined;
  for await (const batch of rebatch(sorter.sorted(), limits, ({ image }) => image.length)) {
    const firsts = batch.filter(({ key }, at) => key !== (batch[at - 1] ?? open)?.key);
    const keys = firsts.filter(({ image }) => !questions || image[0] === QUESTION).map(({ key }) => key);
    const traces = await startTraces(trail, keys);
    const bytes = traces.reduce((sum, trace) => sum + (trace.image()?.length ?? 0), 1);
    limits.items = Math.min(LOOKUP_BATCH.items, Math.ceil(limits.items * Math.min(2, LOOKUP_BATCH.bytes / bytes)));
    const done: Traced[] = [];
    let next = 0;
    for (const item of batch) {
      if (item.key === keys[next]) {
        if (open) done.push(open);
        open = { key: item.key, trace: traces[next++]!, asked: [] };
      }
      if (item.key !== open?.key) continue;
      if (item.image[0] === QUESTION) open.asked.push(item.image.subarray(IMAGE_AT));
      else open.trace.take(codec.decode(item));
    }
    yield done;
    await breathe();
  }
  if (open) yield [open];
}
