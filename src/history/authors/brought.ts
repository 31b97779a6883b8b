// Whose writes each of a merge's entries has brought, field by field.
import { type Batches, mapBatches } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { NUMBER_TYPES, Type } from '../../base/bson/raw.ts';
import { decodeRecord, encodeRecord } from '../../base/bson/record.ts';
import { byIdentity } from '../../base/catalog/collection.ts';
import { fieldMap, imageValue, same, type Value } from '../../base/merge/values.ts';
import type { DocumentEntry } from '../block.ts';
import { blockIds, readBlock } from '../blocks.ts';
import { versionsAt } from '../documents/lookup.ts';
import { versionAfter } from '../documents/version.ts';
import type { History } from '../history.ts';
import { type Credit, creditOf, differingNames, lastWrite, NOBODY, type Signature, type Signer } from './credit.ts';
import type { Signed } from './field-owners.ts';
import { meets } from './lsn-runs.ts';
import { contentsAt } from './merge-source.ts';
import type { Trace } from './trace.ts';
import { traceAll } from './traces.ts';
import type { Trail } from './trail.ts';
import type { Unsigned } from './unsigned-merges.ts';

/** One collection's entries that are still unsigned, a block at a time. */
export function* entriesOf(history: History, unsigned: Unsigned, collection: number): Generator<DocumentEntry[]> {
  for (const id of blockIds(history.journal, unsigned, collection))
    yield readBlock(history, id).entries.filter(({ lsn }) => meets(unsigned.lsns, lsn));
}

/** An entry, with its document before the merge's transaction and after the entry. */
export interface Written {
  lsn: number;
  transaction: number;
  before?: Buffer | undefined;
  after?: Buffer | undefined;
}

/** Some of one collection's entries in a merge's transactions. */
export async function* writtenIn(
  history: History,
  transactions: Unsigned[],
  id: number,
  isWanted: (key: Key) => boolean,
): AsyncGenerator<(Written & { key: Key })[]> {
  for (const unsigned of transactions) {
    const target = contentsAt(history, { branch: unsigned.branch, lsn: unsigned.after });
    if (!target) continue;
    const collection = byIdentity(target.catalog).get(id);
    for (const entries of entriesOf(history, unsigned, id)) {
      const wanted = entries
        .map((entry) => ({ entry, key: documentKey(entry.image) }))
        .filter(({ key }) => isWanted(key));
      const keys = wanted.map(({ key }) => key);
      const versions = collection ? await versionsAt(target, collection, keys) : [];
      yield wanted.flatMap(({ entry, key }, at) => {
        const before = versions[at]?.image;
        const { image: after, unfitAt } = versionAfter(before, [entry]);
        if (unfitAt > 0 || versions[at]?.unfitAt) return [];
        return { key, lsn: entry.lsn, transaction: unsigned.after, before, after };
      });
      await breathe();
    }
  }
}

export interface Rules {
  plan: number;
  /** Writes at or below this LSN are the target's as much as the source's. */
  since: number;
  /** No reviewer has set a value, so a number or an array that is neither side's holds both sides' writes. */
  combines: boolean;
}

const COMBINED: number[] = [Type.array, ...NUMBER_TYPES];

function bring(written: Written, trace: Trace, { plan, since, combines }: Rules): Signed {
  const nobody = { ...NOBODY, merge: plan };
  const signers: Signer[] = [];
  /** `theirs` has no credit of its own where its parent's stands for it. */
  const sign = (
    before?: Value,
    after?: Value,
    theirs?: Value,
    credit: Credit = { by: null },
    isOwn = true,
  ): Signature => {
    const to = fieldMap(after);
    const from = to && fieldMap(before);
    if (to && (from || (to.size > 0 && (credit.fields || !same(after, theirs))))) {
      const source = fieldMap(theirs);
      const fields = differingNames(from, to).map((name): [string, Signature] => [
        name,
        sign(
          from?.get(name),
          to.get(name),
          source?.get(name),
          creditOf(credit, name),
          credit.fields?.has(name) ?? false,
        ),
      ]);
      return { by: nobody, fields: new Map(fields) };
    }
    const isCombined = combines && [before, after, theirs].every((side) => side && COMBINED.includes(side.type));
    const write = (after ? isCombined || same(after, theirs) : isOwn && !theirs) ? lastWrite(credit) : null;
    const by = write && write.lsn > since ? { ...write.signer, merge: plan } : nobody;
    signers.push(by);
    return { by };
  };
  const signature = sign(
    imageValue(written.before),
    imageValue(written.after),
    imageValue(trace.image()),
    trace.credit,
  );
  return { signers, signature };
}

/** In key order. A document that was taken out and put back has one answer for both entries. */
export function broughtBy(
  written: Batches<Written & { key: Key }>,
  trail: Trail,
  rules: Rules,
): Batches<Signed & { lsns: number[] }> {
  const questions = mapBatches(written, ({ key, ...rest }) => ({ key, data: encodeRecord(rest) }));
  return mapBatches(traceAll(trail, questions), ({ trace, asked }) => {
    const entries = asked.map((data) => decodeRecord<Written>(data));
    const groups =
      entries.length > 1 ? [...Map.groupBy(entries, ({ transaction }) => transaction).values()] : [entries];
    return groups.map((own) => ({ lsns: own.map(({ lsn }) => lsn), ...bring(own.at(-1)!, trace, rules) }));
  });
}
