// Finds the authors of a merge's entries, by the cheapest way that is exact for each.
import { LRUCache } from 'lru-cache';
import { type Batches, mapBatches } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { documentKey } from '../../base/bson/key.ts';
import { isCapped, isTimeSeries, shownName } from '../../base/catalog/collection.ts';
import type { DocumentEntry } from '../block.ts';
import { collectionsIn } from '../blocks.ts';
import { ordinalKey, type Revision, Sorter } from '../documents/sorter.ts';
import type { History } from '../history.ts';
import type { Span } from '../lineage.ts';
import { catalogEntries } from '../meta-entries.ts';
import { hasSetValues, type Plan } from '../records/plans.ts';
import { broughtBy, entriesOf, writtenIn } from './brought.ts';
import { encodeSignature, type Signer, signerKey } from './credit.ts';
import { documentOwners } from './document-owners.ts';
import { FieldOwners, type Signed } from './field-owners.ts';
import { meets } from './lsn-runs.ts';
import type { MergeSource } from './merge-source.ts';
import type { Verdict } from './merged-commands.ts';
import { signedSteps } from './traces.ts';
import type { Unsigned } from './unsigned-merges.ts';

type Finding = Pick<Signed, 'signers'> & Partial<Signed>;

function encodeVerdict(name: string, { signers: all, signature }: Finding): Buffer {
  const signers = all.length > 1 ? [...new Map(all.map((signer) => [signerKey(signer), signer])).values()] : all;
  const byField = signature && signers.length > 1 ? encodeSignature(signature) : undefined;
  return Buffer.from(JSON.stringify({ collection: shownName(name), signers, signature: byField } satisfies Verdict));
}

/** Takes findings in any order, and gives them back by LSN. */
export class Verdicts implements AsyncDisposable {
  readonly #sorter: Sorter;

  constructor(history: History) {
    this.#sorter = new Sorter(history);
  }

  /** On entries of one collection. Neighbours that share a finding take the room of one. */
  add(name: string, findings: [lsn: number, finding: Finding][]): Promise<void> {
    const encoded = new Map<Finding, Buffer>();
    const runs: Revision[] = [];
    for (const [lsn, finding] of findings) {
      if (finding.signers.length === 0) continue;
      const image = encoded.get(finding) ?? encodeVerdict(name, finding);
      encoded.set(finding, image);
      const last = runs.at(-1);
      // A run's key is its first LSN, and its `order` the last.
      if (last?.image === image && last.order === lsn - 1) last.order = lsn;
      else runs.push({ key: ordinalKey(lsn), image, deleted: false, order: lsn });
    }
    return this.#sorter.add(runs);
  }

  inOrder(): Batches<{ first: number; last: number; verdict: Verdict }> {
    const decoded = new LRUCache<string, Verdict>({ max: 1024, memoMethod: (text) => JSON.parse(text) as Verdict });
    return mapBatches(this.#sorter.sorted(), ({ key, order, image }) => ({
      first: Number(key),
      last: order,
      verdict: decoded.memo(image.toString()),
    }));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#sorter[Symbol.asyncDispose]();
  }
}

interface Merged {
  plan: Plan;
  source: MergeSource;
  /** The source's entries that account for all that the plan brings, if there are such. */
  spans: Span[] | undefined;
  transactions: Unsigned[];
  verdicts: Verdicts;
}

const asMerged = (plan: Plan, signers: Signer[]): Finding => ({
  signers: signers.map((signer) => ({ ...signer, merge: plan.id })),
});

/** Judges the entries that are one author's as a whole. Returns whether all are. */
async function judgeOwned(
  { plan, verdicts }: Merged,
  name: string,
  written: Iterable<DocumentEntry[]>,
  ownerOf: (entry: DocumentEntry) => Signer | undefined,
): Promise<boolean> {
  const findings = new Map<Signer, Finding>();
  let isAll = true;
  for (const entries of written) {
    const owned = entries.flatMap((entry): [number, Finding][] => {
      const owner = ownerOf(entry);
      if (!owner) return [];
      if (!findings.has(owner)) findings.set(owner, asMerged(plan, [owner]));
      return [[entry.lsn, findings.get(owner)!]];
    });
    isAll &&= owned.length === entries.length;
    await verdicts.add(name, owned);
    await breathe();
  }
  return isAll;
}

async function judgeCollection(history: History, merged: Merged, id: number, name: string): Promise<void> {
  const { plan, source, spans, transactions, verdicts } = merged;
  const trail = source.trailFor({ id, name });
  if (!trail) return;
  const { collection } = trail;
  // Otherwise an entry may hold what no write of the source's did, or be that of a writer past the proxy.
  const isPlain =
    plan.conflicts === 0 &&
    spans !== undefined &&
    (id === collection.id || id > transactions[0]!.after) &&
    !isCapped(collection) &&
    !isTimeSeries(collection);
  const written = () => transactions.values().flatMap((unsigned) => entriesOf(history, unsigned, id));
  const sole = isPlain && (await source.soleSigner(spans, collection));
  const byDocument =
    isPlain && !sole ? await documentOwners(written(), signedSteps(history, spans, collection.id)) : undefined;
  if (sole || byDocument?.size) {
    const ownerOf = ({ image }: DocumentEntry) => sole || byDocument?.get(documentKey(image));
    if (await judgeOwned(merged, name, written(), ownerOf)) return;
  }

  const owners = isPlain ? await FieldOwners.among(signedSteps(history, spans, collection.id), plan.id) : undefined;
  async function* toTrace() {
    for await (const batch of writtenIn(history, transactions, id, (key) => !byDocument?.has(key))) {
      const signed = batch.map(({ key, before, after }) => owners?.sign(key, before, after));
      await verdicts.add(
        name,
        batch.flatMap(({ lsn }, at) => (signed[at] ? [[lsn, signed[at]]] : [])),
      );
      yield batch.filter((_entry, at) => !signed[at]);
    }
  }
  const rules = { plan: plan.id, since: source.since, combines: !hasSetValues(history.journal, plan.id) };
  for await (const batch of broughtBy(toTrace(), trail, rules))
    await verdicts.add(
      name,
      batch.flatMap((brought) => brought.lsns.map((lsn): [number, Finding] => [lsn, brought])),
    );
}

export async function judgeMerged(history: History, merged: Merged): Promise<void> {
  const { plan, source, transactions, verdicts } = merged;
  for (const unsigned of transactions) {
    for (const entry of catalogEntries(history.journal, unsigned).filter(({ lsn }) => meets(unsigned.lsns, lsn)))
      await verdicts.add(entry.name ?? '', [[entry.lsn, asMerged(plan, source.signersOf(entry))]]);
  }
  const written = transactions.flatMap((unsigned) => collectionsIn(history.journal, unsigned));
  for (const [id, name] of new Map(written.map(({ collection, name }) => [collection, name])))
    await judgeCollection(history, merged, id, name);
}
