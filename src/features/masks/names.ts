// Holds a mask's collections and paths against what the source has. A misspelt one would leave its field to another rule.
import { type Definition, isView, shownName } from '../../base/catalog/collection.ts';
import { ANY, type CollectionRules, type Listed, type MaskFile } from '../../base/masks/rules.ts';
import { quote } from '../../base/quote.ts';
import { didYouMean } from '../../base/suggest.ts';
import { readAll } from '../../upstream/cursor.ts';
import { Code, ignoring } from '../../upstream/errors.ts';
import { DatabaseSource, type Source } from '../sources/source.ts';
import { SAMPLE_DOCUMENTS, type Shape } from './survey.ts';

const SEARCH_MS = 5000;

interface Stray {
  line: number;
  message: string;
  hint: string;
  /** The source has a name that is nearly this one, and that the file does not list. */
  isMisspelt: boolean;
}

export function strayCollections({ collections }: MaskFile, definitions: Definition[]): Stray[] {
  const byName = new Map(definitions.map((definition) => [shownName(definition.name), definition]));
  const unlisted = [...byName.keys()].filter((name) => !collections.has(name));
  return [...collections.values()].flatMap(({ name, line }): Stray[] => {
    const found = byName.get(name);
    if (found && !isView(found)) return [];
    if (found) {
      const hint = 'Views are always copied, and show what their collections hold. Take it out of the file.';
      return [{ line, message: `${quote(name)} is a view, so its rules do nothing.`, hint, isMisspelt: false }];
    }
    const nearest = didYouMean(name, unlisted);
    const hint = nearest || 'Check its name, unless it is yet to be created.';
    return [
      { line, message: `the source has no collection ${quote(name)}.`, hint: hint.trim(), isMisspelt: nearest !== '' },
    ];
  });
}

/** Undefined if the sample has the path. Otherwise a hint with the nearest name, or nothing. */
function nearestTo({ path }: Listed, root: Shape, listed: Listed[]): string | undefined {
  let shapes = [root];
  for (const [depth, name] of path.entries()) {
    const next = shapes.flatMap(({ children }) => (name === ANY ? [...children.values()] : (children.get(name) ?? [])));
    if (next.length > 0) {
      shapes = next;
      continue;
    }
    const [before, after] = [path.slice(0, depth), path.slice(depth + 1)];
    const taken = new Set(listed.map((each) => each.path.join('.')));
    const names = shapes.flatMap((shape) => {
      const { isMap } = shape;
      return [...shape.children.keys()].filter((each) => shape.isField(each, isMap));
    });
    const free = names.filter((each) => !taken.has([...before, each, ...after].join('.')));
    if (/^\d+$/.test(name) && depth > 0)
      return `Did you mean ${[...before, ...after].join('.')}? A path goes through arrays.`;
    const hint = didYouMean(name, free, before.map((each) => `${each}.`).join(''));
    return hint.replace(/\? $/, () => `${after.map((each) => `.${each}`).join('')}?`);
  }
  return undefined;
}

/** A rare field is in no sample. */
async function isAnywhere(source: Source, name: string, path: string[]): Promise<boolean> {
  if (!(source instanceof DatabaseSource) || path.some((each) => each === ANY || /^\$|^\d+$/.test(each))) return false;
  const filter = { [path.join('.')]: { $exists: true } };
  const command = { find: name, filter, projection: { _id: 1 }, limit: 1, maxTimeMS: SEARCH_MS };
  const found = await readAll(source.upstream, source.database, command).catch(ignoring(Code.maxTimeExpired));
  return found !== undefined && found.length > 0;
}

export async function strayPaths(source: Source, rules: CollectionRules, shape: Shape): Promise<Stray[]> {
  const listed = [...rules.fields, ...rules.references];
  const strays: Stray[] = [];
  for (const each of shape.count > 0 ? listed : []) {
    const nearest = nearestTo(each, shape, listed);
    if (nearest === undefined || (nearest && (await isAnywhere(source, rules.name, each.path)))) continue;
    const among = shape.count < SAMPLE_DOCUMENTS ? '' : 'sampled ';
    const message = `no ${among}document of ${rules.name} has ${quote(each.path.join('.'))}.`;
    strays.push({
      line: each.line,
      message,
      hint: nearest || 'Check it, unless the field is rare or new.',
      isMisspelt: nearest !== '',
    });
  }
  return strays;
}
