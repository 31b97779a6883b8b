// Who last changed each field of one document.
import { breathe } from '../../base/async/breathe.ts';
import type { Key } from '../../base/bson/key.ts';
import type { Collection } from '../../base/catalog/collection.ts';
import { documentValue, fieldMap, textPath, type Value } from '../../base/merge/values.ts';
import { inSpan, readBlock } from '../blocks.ts';
import type { State } from '../documents/state.ts';
import { allBlocksOfKey, entriesIn } from '../key-index.ts';
import { type Credit, creditOf, lastWrite, type Write } from './credit.ts';
import { Signatures } from './signatures.ts';
import type { Trace } from './trace.ts';
import { startTraces, trailTo } from './trail.ts';

export interface BlamedField {
  path: string[];
  value: Value;
  /** Null if it is older than all that history knows. */
  write: Write | null;
}

/** The document as a state has it. One that is not there has no image, and may name its delete. */
export async function traceDocument(state: State, collection: Collection, key: Key): Promise<Trace> {
  const { history } = state;
  const trail = trailTo(history, state.position, collection);
  const trace = (await startTraces(trail, [key]))[0]!;
  const signatures = new Signatures(history, collection.id);
  for (const span of trail.spans.toReversed()) {
    for (const ids of allBlocksOfKey(history.journal, span, collection.id, key)) {
      for (const id of ids) {
        for (const entry of entriesIn(readBlock(history, id, true), key).toReversed()) {
          if (!inSpan(span, entry.lsn)) continue;
          // Copied, so that it does not hold its whole block in memory.
          trace.take({ ...entry, image: Buffer.from(entry.image), signature: signatures.of(span.branch, entry.lsn) });
        }
        await breathe();
      }
      await breathe();
    }
  }
  if (trace.unfitAt > 0) state.refuseUnfit(collection, trace.unfitAt);
  return trace;
}

function* leaves(names: string[], value: Value, credit: Credit): Generator<BlamedField> {
  const fields = names.length === 1 && names[0] === '_id' ? undefined : fieldMap(value);
  if (!fields?.size) yield { path: textPath(names), value, write: lastWrite(credit) };
  for (const [name, each] of fields ?? []) yield* leaves([...names, name], each, creditOf(credit, name));
}

/** In the document's order. An array is one value, and so are `_id` and a document that is empty or repeats a name. */
export const blamedFields = (image: Buffer, credit: Credit): Generator<BlamedField> =>
  leaves([], documentValue(image), credit);
