import { distance } from 'fastest-levenshtein';

/** The start of a hint that names the likeliest meaning of a mistyped name, or nothing if none is close. */
export function didYouMean(typed: string, names: string[], prefix = ''): string {
  let best: string | undefined;
  let limit = typed.length > 4 ? 2 : 1;
  for (const name of names) {
    const edits = distance(typed.toLowerCase(), name.toLowerCase());
    if (edits > limit) continue;
    best = name;
    limit = edits - 1;
  }
  return best === undefined ? '' : `Did you mean ${prefix}${best}? `;
}
