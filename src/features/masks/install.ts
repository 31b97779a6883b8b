// Gives a new project its mask, once the file has been held against the source.
import { randomBytes } from 'node:crypto';
import { isView, shownName } from '../../base/catalog/collection.ts';
import { freshWords } from '../../base/masks/fakes.ts';
import { KEY_BYTES } from '../../base/masks/prf.ts';
import { compile, type MaskFile, mistake } from '../../base/masks/rules.ts';
import { someOf } from '../../base/quote.ts';
import type { Project } from '../../history/projects.ts';
import { insertMask } from '../../history/records/masks.ts';
import { sealSecret } from '../../upstream/secrets.ts';
import { MASK_SECRET } from '../sources/sieve-of.ts';
import type { Source } from '../sources/source.ts';
import type { Tilde } from '../tilde.ts';
import { scrambledExpiries } from './definitions.ts';
import { strayCollections, strayPaths } from './names.ts';
import { sampleOf, shapeOf } from './survey.ts';

const NAMES_SHOWN = 10;

/** Returns warnings. */
export async function installMask(tilde: Tilde, project: Project, source: Source, text: string, file: MaskFile) {
  const definitions = await source.catalog();
  const strays = strayCollections(file, definitions);
  const [empty, expiries]: [string[], string[]] = [[], []];
  const roots = compile(file);
  for (const definition of definitions.filter((each) => !isView(each))) {
    const rules = file.collections.get(shownName(definition.name));
    if (!rules) empty.push(shownName(definition.name));
    else
      for (const { message } of scrambledExpiries(definition, roots.get(rules.name)!, file.keepTypes))
        expiries.push(message);
    if (!rules || rules.fields.length + rules.references.length === 0) continue;
    const sample = await sampleOf(source, definition);
    strays.push(...(await strayPaths(source, rules, shapeOf(sample))));
  }
  const misspelt = strays.find(({ isMisspelt }) => isMisspelt);
  if (misspelt) throw mistake(misspelt.line, misspelt.message, misspelt.hint);
  await sealSecret(tilde, project, MASK_SECRET, randomBytes(KEY_BYTES));
  insertMask(tilde.journal, project.id, { text, words: JSON.stringify(await freshWords()) });
  return [
    ...strays.map(({ line, message, hint }) => `${mistake(line, message, hint).message} ${hint}`),
    ...expiries,
    ...(empty.length > 0 ? [`Not listed in the mask, and so empty: ${someOf(empty, NAMES_SHOWN)}.`] : []),
  ];
}
