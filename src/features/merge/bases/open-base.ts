// From what two sides share to the base that a merge or a diff reads.

import { mergeBases } from '../../../history/ancestry/ancestry.ts';
import {
  joinedUp,
  type Past,
  pastOf,
  positionsIn,
  sharedPast,
  startOf,
} from '../../../history/ancestry/shared-past.ts';
import { emptyStartOf } from '../../../history/branching/empty-start.ts';
import { State } from '../../../history/documents/state.ts';
import type { History } from '../../../history/history.ts';
import type { Position } from '../../../history/lineage.ts';
import { isReadable } from '../../../history/recipe.ts';
import { type Base, stateBase, virtual } from './base.ts';
import { overForkPoint, withEmptySides } from './empty-start.ts';
import { pickedBase } from './picked.ts';
import { scopedBase } from './scoped.ts';

/** Branches that keep merging each other nest their bases. Below this depth, what the bases disagree on is a conflict. */
const MAX_DEPTH = 8;

/** Opens merge bases as one. */
function openPositions(history: History, positions: Position[], fallback: number, depth = 0): Base {
  const { journal } = history;
  const last = positions.at(-1) ?? { branch: fallback, lsn: 0 };
  const earlier = positions.slice(0, -1);
  const agreedWith = (other: Position) => openPositions(history, mergeBases(journal, positions, [other]), fallback);
  using stack = new DisposableStack();
  if (earlier.length === 0) {
    const state = stack.use(new State(history, last));
    const start = emptyStartOf(state);
    const base = start ? overForkPoint(state, openPositions(history, [start.from], fallback)) : stateBase(state);
    stack.move();
    return withEmptySides(base, start, agreedWith);
  }
  const newest = stack.use(openPositions(history, [last], fallback));
  const others = stack.use(openPositions(history, earlier, fallback, depth));
  const below = sharedPast(journal, pastOf(...earlier), pastOf(last));
  const known = depth < MAX_DEPTH && positionsIn(below).every((each) => isReadable(journal, each));
  const base = virtual(others, newest, known ? openBase(history, below, fallback, depth + 1) : undefined);
  stack.move();
  return withEmptySides(base, undefined, agreedWith);
}

/** For a past whose pieces have no scopes. The newest pick is merged into the base of all the rest. */
function openPicks(history: History, { positions, pieces }: Past, fallback: number, depth: number): Base {
  const [last, earlier] = [pieces.at(-1), pieces.slice(0, -1)];
  if (!last) return openPositions(history, positions, fallback, depth);
  const start = startOf(history.journal, { positions, pieces: earlier }, last);
  using stack = new DisposableStack();
  const sides = {
    base: stack.use(openBase(history, start, fallback, depth)),
    ours: stack.use(openPicks(history, { positions, pieces: earlier }, fallback, depth)),
    theirs: stack.use(openPositions(history, [last.to], fallback)),
  };
  stack.move();
  return pickedBase(history, sides, last, earlier.length > 0);
}

/** `fallback` names a branch of the project, for two sides that share nothing but its empty start. */
export function openBase(history: History, past: Past, fallback: number, depth = 0): Base {
  const open = (each: Past) => openPicks(history, joinedUp(history.journal, each), fallback, depth);
  return past.pieces.some(({ scopes }) => scopes.length > 0) ? scopedBase(history, past, open) : open(past);
}

/** For a pick, ours counts as having all that lies before `from`. */
export const pastBetween = ({ journal }: History, ours: Position, theirs: Position, from?: Position): Past =>
  sharedPast(journal, from ? pastOf(ours, from) : pastOf(ours), pastOf(theirs));
