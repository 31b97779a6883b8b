// Which entries a command can have made, by the documents and paths that it names.
import { breathe } from '../../src/base/async/breathe.ts';
import { type Claim, idHash, valueHash } from '../../src/base/authors/receipts.ts';
import { type Element, elements, find, isNamed, Type } from '../../src/base/bson/raw.ts';
import { addRun, meets, type Runs, unionOf, without } from '../../src/history/authors/lsn-runs.ts';
import type { DocumentEntry } from '../../src/history/block.ts';
import { blockIds, readBlock } from '../../src/history/blocks.ts';
import type { History } from '../../src/history/history.ts';
import type { Ledger } from './ledger.ts';

/** Where a path ends, `value` is set, and anything below may change. */
interface Step {
  value?: number;
  next: Map<string, Step>;
}

function treeOf(paths: NonNullable<Claim['paths']>): Step {
  const root: Step = { next: new Map() };
  for (const [path, value] of paths) {
    let step = root;
    for (const name of path.split('.')) {
      if (!step.next.has(name)) step.next.set(name, { next: new Map() });
      step = step.next.get(name)!;
    }
    step.value = value;
  }
  return root;
}

const INSIDE = 's'.charCodeAt(0);

/** Whether a patch's difference stays on the paths. `base/bson/patch.ts` has its form. */
function staysOn(step: Step, patch: Buffer, diff: Element): boolean {
  const nextStep = ({ start, value }: Element, skip = 0) =>
    step.next.get(patch.toString('utf8', start + 1 + skip, value - 1));
  const sections = elements(patch, diff.value);
  if (step.value !== undefined || sections[0]?.type === Type.boolean) return true;
  return sections.every((section) => {
    if (patch[section.start + 1] === INSIDE) {
      const next = nextStep(section, 1);
      return next !== undefined && staysOn(next, patch, section);
    }
    const holdsValues = isNamed(patch, section, 'u') || isNamed(patch, section, 'i');
    return elements(patch, section.value).every((field) => {
      const next = nextStep(field);
      if (!next?.value || next.next.size > 0 || isNamed(patch, section, 'b')) return next !== undefined;
      return holdsValues && next.value === valueHash(patch, field);
    });
  });
}

/** Returns what leaves out of some entries those that cannot be the claim's. */
export function sieveFor(history: History, { ids, paths }: Claim): (ledger: Ledger, entries: Runs) => Promise<Runs> {
  const [hashes, tree] = [ids && new Set(ids), paths && treeOf(paths)];
  const fits = ({ image, patch }: DocumentEntry, collated: boolean): boolean => {
    const id = hashes && find(image, '_id');
    const hash = id && !(collated && id.type === Type.string) ? idHash(image, id) : undefined;
    if (hash !== undefined && !hashes?.has(hash)) return false;
    const diff = tree && patch && find(image, 'd');
    return !diff || staysOn(tree, image, diff);
  };
  return async ({ branch, collections, collated }, entries) => {
    if ((!hashes && !tree) || entries.length === 0) return entries;
    const span = { branch, after: entries[0]! - 1, upTo: entries.at(-1)! };
    const others: Runs[] = [];
    for (const collection of [...collections]) {
      const unfit: Runs = [];
      const blocks = blockIds(history.journal, span, collection);
      for (const block of blocks) {
        for (const entry of readBlock(history, block, blocks.length <= 2).entries)
          if (meets(entries, entry.lsn) && !fits(entry, collated)) addRun(unfit, entry.lsn);
        await breathe();
      }
      others.push(unfit);
    }
    return without(entries, unionOf(others));
  };
}
