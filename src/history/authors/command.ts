// A recorded command, and the JSON in which a page holds many.

import type { Runs } from './lsn-runs.ts';

/** What many commands have in common. Share one object between them, and a page stores it once. */
export interface Origin {
  /** Such as `update` or `transaction`. */
  name: string;
  user: string | null;
  app: string | null;
  collections: string[];
  /** Its filter and update, without their values. */
  shape: string | null;
  /** The plan that brought its entries from another branch. */
  merge?: number;
  /** For a change of Tilde's own, such as an undo. */
  operation?: number;
}

export const Vouch = { user: 1, app: 2 } as const;

export interface NewCommand {
  origin: Origin;
  /** When it was sent. */
  time: number;
  /** The entries that it made. */
  runs: Runs;
  /** Those that it may have made. */
  maybe?: Runs;
  /** As `Vouch` bits: whichever command made those has this one's user, or its application. */
  vouches?: number;
  /** A command that a merge brings keeps its id. Give 0 where there is no one command, which `commands` then omits. */
  id?: number;
}

/** The figures are those of the whole command, and the runs those of one page. */
export interface CommandPart extends Required<NewCommand> {
  from: number;
  to: number;
  entries: number;
  unsure: number;
}

export const firstOf = ({ runs, maybe = [] }: NewCommand): number =>
  Math.min(runs[0] ?? Infinity, maybe[0] ?? Infinity);
export const lastOf = ({ runs, maybe = [] }: NewCommand): number => Math.max(runs.at(-1) ?? 0, maybe.at(-1) ?? 0);

/** Nearly every command made one run and nothing else, and then needs no more than its first five numbers. */
type Row = [origin: number, id: number, time: number, from: number, length: number, more?: More];
type More = [entries: number, unsure: number, vouches: number, runs: number[], maybe: number[]];

export function encodePage(parts: CommandPart[]): Buffer {
  const origins = new Map<string, number>();
  const numbers = new Map<Origin, number>();
  let before = { id: 0, time: 0, from: 0 };
  const rows = parts.map((part): Row => {
    const { origin, id, time, from, to, entries, unsure, runs, maybe } = part;
    if (!numbers.has(origin)) {
      const text = JSON.stringify(origin);
      if (!origins.has(text)) origins.set(text, origins.size);
      numbers.set(origin, origins.get(text)!);
    }
    const row: Row = [numbers.get(origin)!, id - before.id, time - before.time, from - before.from, to - from];
    const steps = (lsns: Runs) => lsns.map((lsn, at) => lsn - (lsns[at - 1] ?? from));
    before = part;
    if (unsure > 0 || runs[0] !== from || runs[1] !== to)
      row.push([entries, unsure, part.vouches, steps(runs), steps(maybe)]);
    return row;
  });
  return Buffer.from(`[[${[...origins.keys()].join()}],${JSON.stringify(rows)}]`);
}

export function decodePage(bytes: Buffer): CommandPart[] {
  const [origins, rows] = JSON.parse(bytes.toString()) as [Origin[], Row[]];
  let [id, time, from] = [0, 0, 0];
  const summed = (steps: number[]) => {
    let lsn = from;
    return steps.map((step) => (lsn += step));
  };
  return rows.map(([origin, idStep, timeStep, fromStep, length, more]) => {
    const [entries, unsure, vouches, runs, maybe] = more ?? [length + 1, 0, 0, [0, length], []];
    id += idStep;
    time += timeStep;
    from += fromStep;
    return {
      origin: origins[origin]!,
      id,
      time,
      from,
      to: from + length,
      entries,
      unsure,
      vouches,
      runs: summed(runs),
      maybe: summed(maybe),
    };
  });
}
