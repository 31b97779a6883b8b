// Reads a mask file. Whatever it does not understand is refused, since a rule that is passed over could show real data.
import { encodeValue } from '../bson/extended-json.ts';
import { NUMBER_TYPES, Type } from '../bson/raw.ts';
import { TildeError } from '../errors.ts';
import { quote } from '../quote.ts';
import { parseDurationMs } from '../refs/units.ts';
import { didYouMean } from '../suggest.ts';
import { type Item, readYaml, type Wording } from '../yaml.ts';
import { FAKES } from './fakes.ts';
import {
  ANY,
  type CollectionRules,
  compile,
  isBlind,
  type Jitter,
  type MaskFile,
  mistake,
  type Rule,
} from './rules.ts';

const WORDING: Wording = {
  mistake,
  repeated: (line, name, earlier) => mistake(line, `${name} is on line ${earlier} already.`, 'Keep one of them.'),
  star: 'Put a path that starts with * in quotes, as in "*.email": email',
  oneDocument: 'Put all collections in one document.',
  otherwise: 'Check the indentation, and that each colon has a space after it.',
};

const WORDS = ['keep', 'remove', 'scramble', ...FAKES] as const;
const ALL_RULES = `The rules are ${WORDS.join(', ')}, {value: ...} and {jitter: ...}.`;
const TYPES: Record<string, number[]> = {
  number: [...NUMBER_TYPES],
  date: [Type.date],
  string: [Type.string, Type.symbol],
  binary: [Type.binary],
  timestamp: [Type.timestamp],
  regex: [Type.regex],
  // These stay anyway.
  boolean: [],
  null: [],
  objectId: [],
};
const PERCENT = /^(\d*[.,]?\d+)\s*%$/;
const MAX_PATH_NAMES = 32;

const isBlank = (item: Item) => item.plain() === null;

/** One of Tilde's own words, in any case. */
function wordOf<Word extends string>(text: string, words: readonly Word[], line: number, what: string, all?: string) {
  const word = words.find((each) => each.toLowerCase() === text.trim().toLowerCase());
  if (word) return word;
  const spacing = /\S:\S/.test(text) ? 'Put a space after the colon. ' : didYouMean(text, [...words]);
  throw mistake(line, `${quote(text)} is not ${what}.`, spacing + (all ?? `Here can be: ${words.join(', ')}.`));
}

function entriesOf(item: Item | undefined, example: string) {
  if (!item || item.entries) return item?.entries ?? [];
  if (isBlank(item)) return [];
  const what = item.list ? 'a list' : quote(item.text ?? '');
  throw mistake(item.line, `${what} is where names with values belong.`, `Write it as in ${example}`);
}

function settingsOf<Word extends string>(item: Item, words: readonly Word[], example: string, all?: string) {
  const settings: Partial<Record<Word, Item>> = {};
  for (const { name, line, item: value } of entriesOf(item, example)) {
    const word = wordOf(name, words, line, 'a setting', all);
    if (settings[word]) throw mistake(line, `${word} is given twice.`, 'Keep one of them.');
    settings[word] = value;
  }
  return settings;
}

/** Gives a refusal from elsewhere its line. */
function onLine<Result>(line: number, read: () => Result): Result {
  try {
    return read();
  } catch (error) {
    throw error instanceof TildeError ? mistake(line, error.message, error.hint) : error;
  }
}

function percentOf(text: string): number {
  const digits = PERCENT.exec(text.trim())?.[1];
  // In 1,000% the comma could be either kind.
  return digits === undefined || /^[1-9]\d*,\d{3}$/.test(digits) ? Number.NaN : Number(digits.replace(',', '.'));
}

function jitterOf({ line, text = '' }: Item): Jitter {
  let jitter: Jitter = { kind: 'jitter', amount: Number(text), unit: 'number' };
  if (text.includes('%')) jitter = { ...jitter, amount: percentOf(text), unit: 'percent' };
  else if (/^\d.*[a-z]$/i.test(text))
    jitter = { ...jitter, amount: onLine(line, () => parseDurationMs(text)), unit: 'ms' };
  if (jitter.amount > 0 && Number.isFinite(jitter.amount)) return jitter;
  throw mistake(line, `${quote(text)} is no amount to move by.`, 'Give one above zero, such as 5, 10% or 30d.');
}

function ruleOf(item: Item): { rule: Rule; written: string } {
  const { line, text, entries } = item;
  if (text) {
    const kind = wordOf(text, WORDS, line, 'a rule', ALL_RULES);
    return { rule: { kind }, written: kind };
  }
  if (entries?.length !== 1)
    throw mistake(line, 'a field needs one rule.', `${ALL_RULES} Write a nested field as a.b.`);
  const { value, jitter } = settingsOf(item, ['value', 'jitter'], '', `${ALL_RULES} Write a nested field as a.b.`);
  if (jitter) return { rule: jitterOf(jitter), written: `{jitter: ${jitter.text}}` };
  const encoded = onLine(line, () => encodeValue(value?.plain(), { subject: 'The value', path: [] }));
  return { rule: { kind: 'value', type: encoded.type, value: encoded.value }, written: '{value: ...}' };
}

function pathOf(text: string, line: number): string[] {
  const path = text.split('.');
  const refuse = (why: string, hint: string) => mistake(line, `the path ${quote(text)} ${why}.`, hint);
  if (path.includes('') || text.includes('\0')) throw refuse('has an empty name', 'Write it as in address.street');
  if (path.length > MAX_PATH_NAMES) throw refuse(`has more than ${MAX_PATH_NAMES} names`, 'Give a rule to its start.');
  if (/\[(?:\d*|\*)\]|\.\$(?:\.|$)/.test(text))
    throw refuse('names items of an array', 'Leave that part out: a path goes through arrays.');
  if (path.some((name) => name !== ANY && name.includes(ANY)))
    throw refuse('has * inside a name', '* stands for one whole name, as in *.email');
  return path;
}

function sampleOf(item: Item | undefined): number {
  if (!item) return 1;
  const percent = percentOf(item.text ?? '');
  if (percent > 0 && percent <= 100) return percent / 100;
  const hint = 'Give a percentage above 0 and up to 100, with its sign, such as 10%.';
  throw mistake(item.line, `${quote(item.text ?? '')} is not a sample.`, hint);
}

function collectionOf(name: string, line: number, item: Item): CollectionRules {
  const rules: CollectionRules = { name, line, sample: 1, fields: [], references: [] };
  if (item.text && !isBlank(item)) {
    wordOf(
      item.text,
      ['keep'],
      item.line,
      'a rule for a collection',
      'Write keep, {} to hide every value, or leave it out.',
    );
    return { ...rules, fields: [{ path: [ANY], line, rule: { kind: 'keep' }, written: 'keep' }] };
  }
  const all = 'A collection has sample, fields and references. A rule goes under fields.';
  const { sample, fields, references } = settingsOf(
    item,
    ['sample', 'fields', 'references'],
    '{ fields: { email: email } }',
    all,
  );
  rules.sample = sampleOf(sample);
  for (const entry of entriesOf(fields, 'fields: { email: email }'))
    rules.fields.push({ path: pathOf(entry.name, entry.line), line: entry.line, ...ruleOf(entry.item) });
  for (const entry of entriesOf(references, 'references: { customerId: customers }'))
    rules.references.push({ path: pathOf(entry.name, entry.line), line: entry.line, target: entry.item.text ?? '' });
  checkOverlaps(rules);
  return rules;
}

/** Refuses a rule that could have no effect. */
function checkOverlaps({ fields, references }: CollectionRules): void {
  const whole = new Map(
    [...fields.filter(({ rule }) => isBlind(rule)), ...references].map((each) => [each.path.join('.'), each]),
  );
  for (const { path, line } of fields) {
    for (let length = 1; length <= path.length; length++) {
      const outer = path.slice(0, length).join('.');
      const other = whole.get(outer);
      if (other && 'target' in other)
        throw mistake(
          line,
          `${quote(outer)} is a reference, and so takes the rule of that _id.`,
          'Give the rule to the _id.',
        );
      if (other && length < path.length)
        throw mistake(
          line,
          `line ${other.line} replaces or removes all of ${quote(outer)}.`,
          `For the rest of it, write ${outer}.*`,
        );
    }
  }
}

export function readMask(text: string): MaskFile {
  const root = readYaml(text, WORDING);
  const example = 'collections: { customers: { fields: { email: email } } }';
  if (root.text && !isBlank(root) && !text.trim().includes('\n'))
    throw mistake(1, `${quote(root.text)} is not a mask.`, `Give the file's text, such as ${example}`);
  const settings = settingsOf(root, ['collections', 'keepTypes'], example);
  const listed = entriesOf(settings.collections, example);
  if (listed.length === 0)
    throw mistake(root.line, 'no collection is listed.', 'Draft a file with `tilde mask suggest`.');
  const collections = new Map(listed.map(({ name, line, item }) => [name, collectionOf(name, line, item)]));
  for (const { target, line } of collections.values().flatMap(({ references }) => references)) {
    if (collections.has(target)) continue;
    const hint = `${didYouMean(target, [...collections.keys()])}A reference names a collection of this file.`;
    throw mistake(line, `${quote(target)} is not listed, so it would stay empty.`, hint);
  }
  const types =
    settings.keepTypes?.list ?? (settings.keepTypes && !isBlank(settings.keepTypes) ? [settings.keepTypes] : []);
  const keepTypes = types.flatMap(({ text: names = '', line }) =>
    names.split(',').flatMap((name) => TYPES[wordOf(name, Object.keys(TYPES), line, 'a type')]!),
  );
  const file = { collections, keepTypes };
  compile(file);
  return file;
}
