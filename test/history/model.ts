// History as plainly as it can be said: every entry holds a whole copy of the state after it, and nothing is ever
// deleted. It shares no logic with the source, except for the keys of documents.
import { documentKey } from '../../src/base/bson/key.ts';

/** A state is a Map from name to `{ id, name, options, indexes, documents }`, and documents are a Map by key. */
export const ROOT = { lsn: 0, branch: null, previous: null, state: new Map() };

function changeDocuments(state, name, change) {
  const documents = new Map(state.get(name).documents);
  change(documents);
  state.set(name, { ...state.get(name), documents });
}

/** What each kind of entry does to a copy of the state before it. */
const effects = {
  put: (state, { name, key, image, order }) =>
    changeDocuments(state, name, (all) => all.set(key, { image, order: order || (all.get(key)?.order ?? 0) })),
  delete: (state, { name, key }) => changeDocuments(state, name, (all) => all.delete(key)),
  create: (state, { collection, name, definition }) =>
    state.set(name, { ...definition, id: collection, documents: new Map() }),
  alter: (state, { name, definition }) => state.set(name, { ...state.get(name), ...definition }),
  rename(state, { from, name }) {
    state.set(name, { ...state.get(from), name });
    state.delete(from);
  },
  drop: (state, { name }) => state.delete(name),
  reset() {},
  merge() {},
  unmerge() {},
};

export class Model {
  lastLsn = 0;
  branches = [];
  /** By LSN. A merge has the `source` that it merged, and an unmerge the merge that it `cancels`. */
  entries = new Map();
  hasDeleted = false;
  /** A fork, pin or reset has reached a position that GC kept for another reason, and whose merge bases may be gone. */
  hasUnpromisedRoots = false;
  /** While GC works to a budget, it may also cut a branch that is forked meanwhile. */
  isOverBudget = false;

  addBranch({ id, name, parent = null, base = ROOT, createdAt }) {
    // `floor` is the LSN up to which GC may have reclaimed. Entries above `head` are a transaction's first part.
    const branch = { id, name, parent, base, createdAt, entries: [], head: base, pins: new Map(), floor: 0 };
    if (this.isOverBudget) branch.floor = Infinity;
    this.branches.push(branch);
    return branch;
  }

  deleteBranch(branch) {
    this.branches.splice(this.branches.indexOf(branch), 1);
    this.hasDeleted = true;
  }

  hasDependants(branch) {
    return branch.pins.size > 0 || this.branches.some(({ parent }) => parent === branch);
  }

  /** Adds an entry above the tip, without moving the head. A reset names its target as `previous`. */
  append(branch, fields) {
    const entry = { previous: tipOf(branch), ...fields, branch, lsn: ++this.lastLsn };
    entry.time = Math.max(fields.time, branch.entries.at(-1)?.time ?? branch.createdAt);
    entry.key = fields.image && documentKey(fields.image);
    entry.state = new Map(entry.previous.state);
    effects[entry.op](entry.state, entry);
    branch.entries.push(entry);
    this.entries.set(entry.lsn, entry);
    return entry;
  }

  /** The entries that GC has a reason to keep beyond the window. */
  roots() {
    const targets = ({ entries, floor }) =>
      entries.filter(({ op, lsn }) => op === 'reset' && lsn > floor).map((reset) => reset.previous);
    // Where a branch stands, or can be taken back to.
    const views = this.branches.flatMap((branch) => [
      ...[branch.head, branch.base, ...branch.pins.values(), ...targets(branch)],
      ...branch.entries.filter(({ lsn }) => lsn === branch.floor),
    ]);
    const merges = [...this.entries.values()].filter(({ op }) => op === 'merge');
    // Merges can make a base of any entry at which two lines part. `checkAllGone` shows that those go in the end.
    const partsAt = (entry) => (entry.op === 'reset' || entry.previous.branch !== entry.branch ? entry.previous : []);
    const bases =
      merges.length > 0
        ? [...merges.map(({ source }) => source), ...this.entries.values().flatMap((entry) => [partsAt(entry)].flat())]
        : views.flatMap((a, index) => views.slice(index + 1).flatMap((b) => partings(a, b)));
    return new Set([...views, ...bases]);
  }

  /** Call it before an entry becomes a fork point, a pin or a reset's target. */
  noteRoot(entry) {
    this.hasUnpromisedRoots ||= !this.isPromised(entry);
  }

  /** Whether a read of this entry may never be refused. */
  isPromised(entry) {
    if (entry === ROOT || entry.lsn >= entry.branch.floor) return true;
    return this.branches.some(({ base, pins }) => base === entry || [...pins.values()].includes(entry));
  }
}

export const tipOf = (branch) => branch.entries.at(-1) ?? branch.base;

export const isMidTransaction = (branch) => tipOf(branch) !== branch.head;

/** The entries that lead to one, newest first. */
export function ancestry(entry) {
  const entries = [];
  for (let at = entry; at !== ROOT; at = at.previous) entries.push(at);
  return entries;
}

/** The last entry that two share, and the targets of the resets that lead to it. */
function partings(a, b) {
  const theirs = new Set(ancestry(b));
  const shared = ancestry(a).filter((entry) => theirs.has(entry));
  return shared.filter((_, index) => index === 0 || shared[index - 1].op === 'reset');
}

/** All that an entry descends from, also by the merges that have not been cancelled on the way to it. */
function takenIn(entry) {
  const [taken, cancelled, pending] = [new Set(), new Set(), [entry]];
  for (let next = pending.pop(); next; next = pending.sort((a, b) => a.lsn - b.lsn).pop()) {
    if (next === ROOT || taken.has(next)) continue;
    taken.add(next);
    pending.push(next.previous);
    if (next.op === 'unmerge') cancelled.add(next.cancels);
    if (next.op === 'merge' && !cancelled.has(next)) pending.push(next.source);
  }
  return taken;
}

/** The shared entries from which no other shared one descends, oldest first. */
export function mergeBases(a, b) {
  const bases = [];
  for (
    let shared = takenIn(a).intersection(takenIn(b));
    shared.size > 0;
    shared = shared.difference(takenIn(bases[0]))
  ) {
    bases.unshift(shared.values().reduce((newest, entry) => (entry.lsn > newest.lsn ? entry : newest)));
  }
  return bases;
}

export function activeMerges(entry) {
  const way = ancestry(entry);
  return way.filter((each) => each.op === 'merge' && !way.some(({ cancels }) => cancels === each));
}

export const descendsFrom = (entry, ancestor) => ancestor === ROOT || ancestry(entry).includes(ancestor);

/** The entry that `branch:lsn` names. Undefined inside a transaction. */
export function entryAtLsn(branch, lsn) {
  if (lsn <= branch.base.lsn) return branch.parent ? entryAtLsn(branch.parent, lsn) : ROOT;
  const index = branch.entries.findLastIndex((entry) => entry.lsn <= lsn);
  const [entry = branch.base, next] = [branch.entries[index], branch.entries[index + 1]];
  const inside = entry.lsn > branch.head.lsn || (index >= 0 && entry.txn !== 0 && next?.txn === entry.txn);
  return inside ? undefined : entry;
}

/** Where a branch stood at a time, or before its fork, its parent. Undefined before the project began. */
export function entryAtTime(branch, timeMs) {
  const own = branch.entries.findLast(({ time }) => time <= timeMs);
  if (own) return own.lsn > branch.head.lsn ? branch.head : own;
  if (timeMs >= branch.createdAt) return branch.base;
  const inherited = branch.parent ? entryAtTime(branch.parent, timeMs) : undefined;
  return inherited && inherited.lsn > branch.base.lsn ? branch.base : inherited;
}

/** The floor that a window starting at a time allows. It stays below a transaction that is not yet whole. */
export function floorAt(branch, boundaryMs) {
  return Math.max(
    branch.floor,
    branch.entries.findLast(({ time, lsn }) => time <= boundaryMs && lsn <= branch.head.lsn)?.lsn ?? 0,
  );
}

const byteOrder = (a, b) => Buffer.compare(Buffer.from(a, 'latin1'), Buffer.from(b, 'latin1'));

/** `{ key, image, order }` in key order. */
export function documentsOf(collection, after = '') {
  const keys = [...(collection?.documents.keys() ?? [])].filter((key) => byteOrder(key, after) > 0);
  return keys.sort(byteOrder).map((key) => ({ key, ...collection.documents.get(key) }));
}

export function differenceOf(from, to, after = '') {
  const keys = new Set([from, to].flatMap((side) => documentsOf(side, after).map(({ key }) => key)));
  return [...keys]
    .sort(byteOrder)
    .map((key) => ({ key, before: from?.documents.get(key)?.image, after: to?.documents.get(key)?.image }))
    .filter((delta) => !(delta.before && delta.after?.equals(delta.before)));
}

export function logOf(position, { collections, key, sinceMs = 0, untilMs = Infinity, before = Infinity }, limit) {
  const all = ancestry(position);
  const reclaimed = all.find(({ lsn, branch }) => lsn <= branch.floor)?.lsn ?? null;
  const entries = all
    .filter(({ lsn, time }) => lsn > (reclaimed ?? 0) && lsn < before && time >= sinceMs && time <= untilMs)
    .filter(({ collection }) => !collections || collection === undefined || collections.includes(collection))
    .filter((entry) => key === undefined || entry.key === key);
  const more = entries.length > limit;
  return { entries: entries.slice(0, limit), more, reclaimed: more ? null : reclaimed };
}
