// What two sides have in common, once partial merges count: their merge bases, and pieces of history beyond those.

import type { Journal } from '../journal/journal.ts';
import { descendsFrom, type Position } from '../lineage.ts';
import { isReadable } from '../recipe.ts';
import { includes, mergeBases } from './ancestry.ts';
import { type HeldPart, type Picking, partsApart, type Scope } from './parts.ts';

/** What leads to `to` and to none of `from`, as far as it lies within all the scopes. */
export interface Piece {
  /** The LSN of the partial merge that brought it. */
  entry: number;
  from: Position[];
  to: Position;
  scopes: Scope[];
  pick: Picking | undefined;
  /** The entries that it stems from. Whoever holds one has all that leads to it in another way. */
  entries: Position[];
  isNested: boolean;
}

/** All that leads to some positions, and some pieces besides, oldest first. */
export interface Past {
  positions: Position[];
  pieces: Piece[];
}

export const pastOf = (...positions: Position[]): Past => ({ positions, pieces: [] });

/** Of one that came inside another piece, there is only what that one's range and scopes leave. */
function piecesIn({ entry, to, pick, only, except, schema, dropped }: HeldPart, within?: Piece): Piece[] {
  const piece = (...scopes: Scope[]): Piece => ({
    entry: entry.lsn,
    from: [...(within?.from ?? []), ...(pick ? [pick.from] : [])],
    to,
    scopes: [...(within?.scopes ?? []), ...scopes],
    pick: pick ?? within?.pick,
    entries: [entry],
    isNested: within !== undefined,
  });
  if (!only && !except && !schema) return [piece()];
  return [piece({ only, except, schema }), ...(dropped ? [piece({ only, except }, { only: dropped })] : [])];
}

/** A piece may hold partial merges of its own. What `known` includes has been counted, and needs no piece. */
function withNested(journal: Journal, piece: Piece, known: Position[]): Piece[] {
  if (includes(journal, known, piece.to)) return [];
  const [inside] = partsApart(journal, [piece.to], [...known, ...piece.from]);
  const nested = inside.flatMap((part) => piecesIn(part, piece));
  return [piece, ...nested.flatMap((each) => withNested(journal, each, [...known, piece.to]))];
}

export function sharedPast(journal: Journal, ours: Past, theirs: Past): Past {
  const positions = mergeBases(journal, ours.positions, theirs.positions);
  const apart = partsApart(journal, ours.positions, theirs.positions);
  const piecesOf = (side: Past, parts: HeldPart[]) =>
    [...side.pieces, ...parts.flatMap((part) => piecesIn(part))].flatMap((piece) =>
      withNested(journal, piece, side.positions),
    );
  const [our, their] = [piecesOf(ours, apart[0]), piecesOf(theirs, apart[1])];
  const upTo = (piece: Piece, other: Position[]): Piece[] =>
    mergeBases(journal, [piece.to], other)
      .filter((to) => !includes(journal, [...positions, ...piece.from, ...piece.entries], to))
      .map((to) => ({ ...piece, to }));
  const overlap = (a: Piece, b: Piece): Piece[] => {
    // One that both sides hold came to them inside another piece, which they share.
    if (a.entry === b.entry && a.entries.length > 0) return [];
    const both = {
      ...(a.pick ? a : b),
      to: a.to,
      from: [...a.from, ...b.from],
      scopes: [...a.scopes, ...b.scopes],
      entries: [...a.entries, ...b.entries],
      isNested: a.isNested || b.isNested,
    };
    // Two that were made on one branch, from a source that is gone, are shared by way of the pieces that they came in.
    return upTo(both, [b.to]).filter(({ to }) => !both.isNested || isReadable(journal, to));
  };
  const pieces = [
    ...our.flatMap((piece) => upTo(piece, theirs.positions)),
    ...their.flatMap((piece) => upTo(piece, ours.positions)),
    ...our.flatMap((a) => their.flatMap((b) => overlap(a, b))),
  ];
  return { positions, pieces: pieces.sort((a, b) => a.entry - b.entry) };
}

/** For a past without scopes: a piece that leaves out nothing before it becomes a position. */
export function joinedUp(journal: Journal, { positions, pieces }: Past): Past {
  const joins = pieces.find(({ from }) => from.every((position) => includes(journal, positions, position)));
  if (!joins) return { positions, pieces };
  const all = [...positions, joins.to];
  const rest = pieces.filter((piece) => piece !== joins && !includes(journal, all, piece.to));
  return joinedUp(journal, { positions: mergeBases(journal, all, all), pieces: rest });
}

/** What a piece starts from: all of its end that `past`, or the way to its range, holds already. */
export function startOf(journal: Journal, past: Past, piece: Piece): Past {
  const endsBefore = (a: Piece, b: Piece) =>
    b.from.some((from) => from.lsn >= a.to.lsn && descendsFrom(journal, from, a.to));
  // Most ranges lie apart, which their lineage shows without a search.
  const near = past.pieces.filter((other) => !endsBefore(other, piece) && !endsBefore(piece, other));
  // What leads to their entries may come only with a later piece.
  const pieces = near.map((other) => ({ ...other, entries: [] }));
  return sharedPast(journal, { positions: [...past.positions, ...piece.from], pieces }, pastOf(piece.to));
}

/** The positions that are read to work out a past's state. */
export const positionsIn = ({ positions, pieces }: Past): Position[] => [...positions, ...pieces.map(({ to }) => to)];
