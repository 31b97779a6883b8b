// A partial merge is a merge entry with a `part`. It adds no edge to the graph of positions: whoever holds it has some of
// what leads to its source, and this file finds who holds which.
import { breathe } from '../../base/async/breathe.ts';
import type { MergeRules } from '../../base/merge/rules.ts';
import type { Journal } from '../journal/journal.ts';
import { descendsFrom, type Position } from '../lineage.ts';
import { Descent, firstBits, type Starts } from './descent.ts';

/** One collection, by all the identities and names that it had on the sides of a merge. The first name is shown. */
export interface Known {
  ids: number[];
  names: string[];
}

/** Without any of these, it is everything. */
export interface Scope {
  only?: Known[] | undefined;
  except?: Known[] | undefined;
  /** Definitions, and no documents. */
  schema?: true | undefined;
}

/** What makes a partial merge a pick, and what it takes to work out again what it brought. */
export interface Picking {
  /** It brought what came after this position of its source. */
  from: Position;
  rules: MergeRules;
  /** The target's head before it. A collection with a higher identity came by it. */
  since: number;
  /** The target just after it, which shows how its conflicts were settled. At first that is the entry's own position. */
  outcome?: Position | undefined;
}

export interface Part extends Scope {
  /** Tells apart those that merged one position. What is left of a whole merge has none. */
  plan?: number | undefined;
  pick?: Picking | undefined;
  /** For a schema: the collections that it dropped, and whose documents it therefore did settle. */
  dropped?: Known[] | undefined;
}

/** A partial merge, as its entry has it. */
export interface HeldPart extends Part {
  entry: Position;
  to: Position;
}

export const parsePart = (part: string | null): Part | undefined =>
  part === null ? undefined : (JSON.parse(part) as Part);

export function heldPart(entry: Position, to: Position, json: string): HeldPart {
  const part = JSON.parse(json) as Part;
  return { ...part, pick: part.pick && { outcome: entry, ...part.pick }, entry, to };
}

/** Few projects have any, and the others are spared every search for them. */
export const hasParts = (journal: Journal): boolean =>
  journal.get('SELECT 1 FROM marks INDEXED BY marks_part WHERE part IS NOT NULL AND source IS NOT NULL') !== undefined;

function isWithin(some: Known[], all: Known[]): boolean {
  const ids = new Set(all.flatMap((known) => known.ids));
  return some.every((known) => known.ids.some((id) => ids.has(id)));
}

/** Whether one partial merge brought all that an earlier one did. Where that is not plain, the answer is no. */
function supersedes(journal: Journal, later: HeldPart, earlier: HeldPart): boolean {
  if (later.schema && (!earlier.schema || earlier.dropped)) return false;
  if (later.only && !(earlier.only && isWithin(earlier.only, later.only))) return false;
  if (later.except && !isWithin(later.except, earlier.except ?? [])) return false;
  if (later.pick && !(earlier.pick && descendsFrom(journal, earlier.pick.from, later.pick.from))) return false;
  return descendsFrom(journal, later.to, earlier.to);
}

interface Holding {
  part: HeldPart;
  /** The starts that have it, and no later one that supersedes it. */
  holders: Starts;
  /** The starts that include its entry, also if they have cancelled it since. */
  reached: Starts;
}

/** A walk that calls back with each partial merge that it meets, newest first. */
function descentOverParts(journal: Journal, found: (holding: Holding) => void): Descent {
  const later: Holding[] = [];
  return new Descent(journal, ({ entry, to, part: json }, taking, reached) => {
    const part = heldPart(entry, to, json);
    let holders = taking;
    for (const other of later)
      if (holders & other.holders && supersedes(journal, other.part, part)) holders &= ~other.holders;
    if (!holders) return;
    later.push({ part, holders, reached });
    found({ part, holders, reached });
  });
}

/** The partial merges that each side holds, and whose entries the other does not include. */
export function partsApart(journal: Journal, ours: Position[], theirs: Position[]): [HeldPart[], HeldPart[]] {
  const apart: [HeldPart[], HeldPart[]] = [[], []];
  if (!hasParts(journal)) return apart;
  const starts = [...ours, ...theirs];
  const [ourBits, all] = [firstBits(ours.length), firstBits(starts.length)];
  const descent = descentOverParts(journal, ({ part, reached }) => {
    if (!(reached & ~ourBits)) apart[0].push(part);
    else if (!(reached & ourBits)) apart[1].push(part);
  });
  for (const [index, position] of starts.entries()) descent.enter(position, 1n << BigInt(index));
  for (const { run } of descent.visits()) if (run.reached === all && descent.isAgreed(all)) break;
  return apart;
}

/** The partial merges that one of these positions holds, itself or inside another, without having all of their source. */
export async function outstandingParts(journal: Journal, positions: Position[]): Promise<HeldPart[]> {
  const outstanding: HeldPart[] = [];
  /** By the LSN that they merged. */
  const waiting = new Map<number, Holding[]>();
  const descent = descentOverParts(journal, (holding) => {
    const { to } = holding.part;
    waiting.set(to.lsn, [...(waiting.get(to.lsn) ?? []), holding]);
    descent.enter(to, 0n);
  });
  let count = 0n;
  for (const position of positions.toSorted((a, b) => a.lsn - b.lsn)) {
    descent.enter(position, 1n << count++);
    await breathe();
  }
  const given = (1n << count) - 1n;
  /** The source of an outstanding one is a further start, which stands for those of the given ones that hold it. */
  const further: { start: Starts; holders: Starts }[] = [];
  const givenAmong = (starts: Starts) =>
    further.reduce((sum, { start, holders }) => (starts & start ? sum | holders : sum), starts & given);
  for (const { position, run } of descent.visits()) {
    for (const { part, holders } of waiting.get(position.lsn) ?? []) {
      const lacking = givenAmong(holders & ~run.reached) & ~run.reached;
      if (!lacking) continue;
      outstanding.push(part);
      const start = 1n << count++;
      further.push({ start, holders: lacking });
      run.reached |= start;
    }
    await breathe();
  }
  return outstanding;
}
