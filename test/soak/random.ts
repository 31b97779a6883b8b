import { createHash } from 'node:crypto';

/** A repeatable stream of choices. Each actor has its own, so that one's timing cannot shift another's. */
export function randomFor(seed, actor) {
  let drawn = 0;
  const below = (limit) => createHash('sha256').update(`${seed} ${actor} ${drawn++}`).digest().readUInt32LE() % limit;
  const pick = (items) => items[below(items.length)];
  return {
    below,
    pick,
    between: (least, most) => least + below(most - least + 1),
    /** Endless. Each round holds every name as often as its weight says, in a new order. */
    *deal(weights: Record<string, number>) {
      for (;;) {
        const round = Object.entries(weights).flatMap(([name, weight]) => Array(weight).fill(name));
        while (round.length > 0) yield round.splice(below(round.length), 1)[0];
      }
    },
  };
}
