// A document's chain is the patches since it was last stored whole.
import type { Key } from '../../base/bson/key.ts';
import { inSpan, readBlock } from '../blocks.ts';
import type { History } from '../history.ts';
import { blocksOfKeys, entriesIn, epochsOf } from '../key-index.ts';
import type { Span } from '../lineage.ts';
import { deleteFold, type Fold, hasFolds, lastFold, readFold } from './folds.ts';
import { type Step, versionAfter } from './version.ts';

export interface Chain {
  key: Key;
  /** Newest first. */
  patches: (Step & { branch: number })[];
  /** Whether the spans tell what the patches apply to. Otherwise that is the document below them. */
  based: boolean;
  base: Buffer | undefined;
}

/** A search in one span. It goes down to the chain's last fold there. */
interface Search {
  chain: Chain;
  fold: Fold | undefined;
  /** A block that has been topped up can be both recent and filed. */
  lastBlock: number;
}

function* traceSpan(history: History, span: Span, collection: number, chains: Chain[]): Generator<void> {
  const { journal } = history;
  const folded = hasFolds(journal, span.branch, collection);
  const searches = chains.map(
    (chain): Search => ({
      chain,
      fold: folded ? lastFold(journal, span, collection, chain.key) : undefined,
      lastBlock: Infinity,
    }),
  );
  let open = searches;
  for (const { epoch, lastLsn: epochEnd } of epochsOf(journal, span, collection)) {
    open = open.filter(({ chain, fold }) => !chain.based && (fold?.lsn ?? 0) < epochEnd);
    if (open.length === 0) break;
    const after = open.reduce((least, { fold }) => Math.min(least, fold?.lsn ?? span.after), Infinity);
    const blocks = blocksOfKeys(journal, { ...span, after }, collection, epoch, open, ({ chain }) => chain.key);
    for (const { id, lastLsn, holders } of blocks) {
      const wanted = holders.filter(
        (each) => !each.chain.based && id < each.lastBlock && (each.fold?.lsn ?? 0) < lastLsn,
      );
      if (wanted.length === 0) continue;
      const block = readBlock(history, id, true);
      for (const search of wanted) {
        const { chain, fold } = search;
        search.lastBlock = id;
        for (const { lsn, image, deleted, patch } of entriesIn(block, chain.key)) {
          if (chain.based || lsn <= (fold?.lsn ?? 0)) break;
          if (!inSpan(span, lsn)) continue;
          // Copied, so that it does not hold its whole block in memory.
          if (patch) chain.patches.push({ branch: span.branch, lsn, image: Buffer.from(image), deleted, patch });
          else Object.assign(chain, { based: true, base: deleted ? undefined : Buffer.from(image) });
        }
      }
      yield;
    }
  }
  for (const { chain, fold } of searches) {
    if (chain.based || !fold) continue;
    chain.base = readFold(journal, fold);
    chain.based = chain.base !== undefined;
    if (!chain.based) {
      deleteFold(journal, fold);
      // The fold's own entry is the first that it stood for.
      yield* traceSpan(history, { ...span, upTo: fold.lsn }, collection, [chain]);
    }
    yield;
  }
}

export const newChain = (key: Key): Chain => ({ key, patches: [], based: false, base: undefined });

/** Fills chains from spans (newest first). It opens each block once for all of them, and yields where it can pause. */
export function* traceChains(
  history: History,
  spans: readonly Span[],
  collection: number,
  chains: Chain[],
): Generator<void> {
  for (const span of spans) {
    const open = chains.filter(({ based }) => !based);
    if (open.length > 0 && span.upTo > span.after) yield* traceSpan(history, span, collection, open);
  }
}

/** One document as some spans (newest first) leave it. `below` is what they found. */
export function versionAbove(history: History, spans: readonly Span[], collection: number, key: Key, below?: Buffer) {
  const chain = newChain(key);
  traceChains(history, spans, collection, [chain]).toArray();
  return versionAfter(chain.based ? chain.base : below, chain.patches);
}
