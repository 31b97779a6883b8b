// The part of a branch that a preview asks for: what it selects, what it refuses, and how it is named.
import { firstItems } from '../../../base/async/batches.ts';
import { isTimeSeries, isUnaltered, shownName } from '../../../base/catalog/collection.ts';
import { TildeError } from '../../../base/errors.ts';
import type { MergeRules } from '../../../base/merge/rules.ts';
import { quote } from '../../../base/quote.ts';
import type { At } from '../../../base/refs/reference.ts';
import { includes } from '../../../history/ancestry/ancestry.ts';
import type { Known, Part } from '../../../history/ancestry/parts.ts';
import type { Branch } from '../../../history/branches.ts';
import { State } from '../../../history/documents/state.ts';
import type { History } from '../../../history/history.ts';
import { descendsFrom, holderOf, type Position } from '../../../history/lineage.ts';
import { headOf, lsnAt } from '../../../history/positions.ts';
import { canBecome, type Triple, tripleUp } from '../bases/definitions.ts';
import { counterpart } from '../bases/empty-start.ts';
import { openBase, pastBetween } from '../bases/open-base.ts';
import type { ShownPart } from '../plans/part-names.ts';
import type { OpenSlot, Selection, Sides } from './slots.ts';

/** Each of them is read to find the base of the next merge. */
export const MAX_OUTSTANDING = 32;

export interface PartRequest {
  collection?: string[] | undefined;
  schemaOnly?: boolean | undefined;
  from?: At | undefined;
  to?: At | undefined;
}

function positionOn(history: History, source: Branch, flag: string, at: At): Position {
  const position = { branch: source.id, lsn: lsnAt(history, source, at) };
  if (!descendsFrom(history.journal, headOf(source), position)) {
    throw new TildeError(
      'POSITION_INVALID',
      `${flag} names LSN ${position.lsn}, which is not in the past of ${source.alias}: a reset or a refresh has discarded it.`,
      `\`tilde log ${source.alias}\` shows its past. To merge what was discarded, fork it with --from ${source.alias}:${position.lsn}.`,
    );
  }
  // This names the position as it was given, where it has been reclaimed.
  new State(history, position)[Symbol.dispose]();
  return holderOf(history.journal, position);
}

/** Both ends name states, as in a diff: the range is what came after `from`, up to and including `to`. */
export function rangeOn(history: History, source: Branch, request: PartRequest) {
  const to = request.to === undefined ? headOf(source) : positionOn(history, source, '--to', request.to);
  const from = request.from === undefined ? undefined : positionOn(history, source, '--from', request.from);
  if (from && from.lsn >= holderOf(history.journal, to).lsn) {
    throw new TildeError(
      'INVALID_ARGUMENT',
      from.lsn > to.lsn ? 'The range ends before it begins.' : `The range holds no write of ${source.alias}.`,
      'Give --from the position just before the first write that you want, and --to that of the last.',
    );
  }
  const asked: ShownPart = {
    collections: request.collection?.length ? [...new Set(request.collection)] : null,
    schemaOnly: request.schemaOnly ?? false,
    from: from?.lsn ?? null,
    to: request.to === undefined ? null : to.lsn,
  };
  const isWhole = !asked.collections && !asked.schemaOnly && !from && asked.to === null;
  return { from, to, asked: isWhole ? null : asked };
}

const sidesOf = ({ base, ours, theirs }: Triple) => [theirs, ours, base].flatMap((side) => side ?? []);
const namesOf = (triple: Triple) => [...new Set(sidesOf(triple).map(({ name }) => shownName(name)))];
const knownOf = (triple: Triple): Known => ({
  ids: [...new Set(sidesOf(triple).map(({ id }) => id))],
  names: namesOf(triple),
});

export interface Asked extends Pick<PartRequest, 'collection' | 'schemaOnly'> {
  plan: number;
  source: string;
  target: string;
  from: Position | undefined;
  rules: MergeRules;
}

/** A part, held against the three sides. */
export class PartSelection implements Selection {
  readonly schemaOnly: boolean;
  readonly #asked: Asked;
  readonly #sides: Pick<Sides, 'base' | 'ours' | 'theirs'>;
  readonly #names: Set<string> | undefined;
  /** Left out where ours has all that came before it, so that the range is an ordinary merge. */
  readonly #from: Position | undefined;

  constructor(asked: Asked, sides: Pick<Sides, 'base' | 'ours' | 'theirs'>) {
    const { collection, from } = asked;
    this.schemaOnly = asked.schemaOnly ?? false;
    this.#asked = asked;
    this.#sides = sides;
    this.#names = collection?.length ? new Set(collection) : undefined;
    this.#from = from && !includes(sides.ours.history.journal, [sides.ours.position], from) ? from : undefined;
  }

  get isPick(): boolean {
    return this.#from !== undefined;
  }

  get #isPartial(): boolean {
    return this.schemaOnly || this.#names !== undefined || this.#from !== undefined;
  }

  #triples(): Triple[] {
    const { base, ours, theirs } = this.#sides;
    return tripleUp(base.catalog, base.catalogOf(ours), base.catalogOf(theirs));
  }

  /** A collection goes by any name that it has on any side. */
  has(triple: Triple): boolean {
    if (this.schemaOnly && isUnaltered(triple.base, triple.theirs)) return false;
    return this.#isNamed(triple);
  }

  #isNamed = (triple: Triple) => !this.#names || namesOf(triple).some((name) => this.#names?.has(name));

  async check(slots: OpenSlot[]): Promise<void> {
    const { source, target, from } = this.#asked;
    const known = new Set(this.#names && this.#triples().flatMap(namesOf));
    for (const name of this.#names?.difference(known) ?? []) {
      const hint = `\`tilde diff ${source}\` lists those that it has changed.`;
      throw new TildeError('NOT_FOUND', `Neither ${source} nor ${target} has a collection ${quote(name)}.`, hint);
    }
    if (slots.length === 0 && (this.#isPartial || from)) {
      throw new TildeError(
        'INVALID_ARGUMENT',
        `The selection is empty: that part of ${source} has no change that ${target} lacks.`,
        `\`tilde merge preview ${source} --into ${target}\` shows all that is left to merge.`,
      );
    }
    if (!this.#isPartial) return;
    this.#checkOutstanding();
    if (this.schemaOnly) this.#checkAlterable();
    else if (this.#from) await this.#checkSeries(this.#from, slots);
  }

  #checkOutstanding(): void {
    const { ours, theirs } = this.#sides;
    const { source, target } = this.#asked;
    const { pieces } = pastBetween(ours.history, ours.position, theirs.position);
    if (new Set(pieces.map(({ entry }) => entry)).size < MAX_OUTSTANDING) return;
    throw new TildeError(
      'LIMIT_EXCEEDED',
      `${MAX_OUTSTANDING} partial merges are outstanding between ${source} and ${target}, which is the most there may be.`,
      'Merge the whole branch, or merge it --to a position after some of them.',
    );
  }

  /** Another kind of collection takes the old one's place, and without documents that would empty it. */
  #checkAlterable(): void {
    for (const triple of this.#triples().filter((each) => this.has(each))) {
      if (!triple.ours || !triple.theirs || canBecome(triple.ours, triple.theirs)) continue;
      const name = shownName(triple.theirs.name);
      throw new TildeError(
        'UNSUPPORTED',
        `The definition of ${name} cannot come without its documents: it takes a new collection to have it.`,
        `Merge it first with --collection ${name}, or name the others with --collection.`,
      );
    }
  }

  /** Measurements have no identity, so a later merge could not tell those that a pick left out from those that it took. */
  async #checkSeries(from: Position, slots: OpenSlot[]): Promise<void> {
    const series = slots.flatMap(({ base, theirs }) => (base && theirs && isTimeSeries(base) ? base : []));
    if (series.length === 0) return;
    const { base, ours } = this.#sides;
    using start = new State(ours.history, from);
    using shared = openBase(ours.history, pastBetween(ours.history, ours.position, from), from.branch);
    for (const each of series) {
      const side = { state: start, collection: start.catalog.get(each.name) };
      const old = counterpart(base.catalog, shared.catalog, base.catalog.get(each.name));
      if (!(await firstItems(shared.deltas(old, side), 0)).more) continue;
      const name = shownName(each.name);
      throw new TildeError(
        'UNSUPPORTED',
        `The range cannot be picked from the time series ${name}, which has earlier writes that ${this.#asked.target} lacks.`,
        `Merge those first with --collection ${name} --to ${from.lsn}, or name the others with --collection.`,
      );
    }
  }

  /** What the merge's entry is to record, or undefined for a whole merge. A pick lists the collections that it changes. */
  part(slots: OpenSlot[]): Part | undefined {
    if (!this.#isPartial) return undefined;
    const { plan, rules } = this.#asked;
    const from = this.#from;
    const changed = new Set(slots.flatMap((slot) => sidesOf(slot).map(({ name }) => shownName(name))));
    const isChanged = (triple: Triple) => namesOf(triple).some((name) => changed.has(name));
    const chosen = this.#triples().filter((triple) => this.#isNamed(triple) && (!from || isChanged(triple)));
    const dropped = this.schemaOnly ? chosen.filter(({ base, theirs }) => base && !theirs) : [];
    return {
      plan,
      dropped: dropped.length > 0 ? dropped.map(knownOf) : undefined,
      only: from || this.#names ? chosen.map(knownOf) : undefined,
      schema: this.schemaOnly || undefined,
      pick: from && { from, rules, since: this.#sides.ours.position.lsn },
    };
  }
}
