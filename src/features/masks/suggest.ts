// Drafts a mask file from a sample. The draft keeps no value that a guess could expose, and holds none.
import type { Task } from '../../base/async/task.ts';
import { Type } from '../../base/bson/raw.ts';
import { byShownName, type Definition, isTimeSeries, isView, shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { breachesOf } from '../../base/masks/constraints.ts';
import type { Fake } from '../../base/masks/fakes.ts';
import { ANY, compile } from '../../base/masks/rules.ts';
import { printable } from '../../base/quote.ts';
import type { Source } from '../sources/source.ts';
import { demandedValues, expiringPaths } from './definitions.ts';
import { type Surveyed, targetOf } from './joins.ts';
import { namesAreData, type Path, pathsOf, plainName, sampleOf, shapeOf } from './survey.ts';

const BY_NAME: [Fake, RegExp][] = [
  ['email', /e?mail(?:address)?$/],
  ['phone', /phone(?:number)?$|mobile$|^tel$|^fax$/],
  ['name', /^(?:first|last|full|given|family|middle|display|sur|contact|customer)?name$/],
  ['address', /street\d?$|^(?:(?:home|postal|billing|shipping)?address)(?:line)?\d?$/],
  ['text', /(?:notes?|comments?|description|message|body|bio|summary|text)$/],
];
const SECRET_NAME = /passw(?:or)?d|secret|token$|apikey$/;
/** A field with so few values is often one that the application branches on. */
const FEW_VALUES = 12;

interface Line {
  path: string[];
  rule: Fake | 'keep' | 'remove' | 'scramble' | 'value';
  /** For the rule `value`, as JSON. */
  value?: string;
  /** Left as a comment, for a person to decide. */
  isOffer?: boolean;
  why?: string;
}

/** Reading a file joins accents to their letters, so a name that has them apart is written in escapes. */
function yamlName(name: string): string {
  if (/^[A-Za-z_][\w.-]*$/.test(name) && !/^(?:null|true|false)$/i.test(name)) return name;
  const escape = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return name === name.normalize('NFC') ? JSON.stringify(name) : JSON.stringify(name).replace(/[^ -~]/g, escape);
}

const isWritable = (path: string[]) => path.every((name) => name === ANY || /^[^.*[\]$][^.*[\]]*$/.test(name));

function guess({ path, values, isMap }: Path, documents: number): Line | undefined {
  if (isMap)
    return { path, rule: 'remove', why: 'the names of its fields look like data, and a mask does not hide names' };
  const name = plainName(path.at(-1)!);
  if (values.length === 0 || values.some(({ type }) => type !== Type.string)) return undefined;
  const texts = values.map(({ value }) => value.toString('utf8', 4, value.length - 1));
  const most = (shape: RegExp) => texts.filter((text) => shape.test(text)).length > texts.length / 2;
  if (most(/^[^\s@]+@[^\s@]+$/)) return { path, rule: 'email' };
  if (name === 'type' && most(/^(?:Multi)?(?:Point|LineString|Polygon)$/)) return undefined;
  if (SECRET_NAME.test(name)) return { path, rule: 'text', why: 'a secret, of which a scramble would keep the shape' };
  const rule = BY_NAME.find(([, shape]) => shape.test(name))?.[0] ?? (most(/(?:\S+\s+){6}/) ? 'text' : undefined);
  if (rule) return { path, rule };
  if (values.length > FEW_VALUES || documents < 4 * values.length) return undefined;
  return { path, rule: 'keep', isOffer: true, why: `only ${values.length} distinct, as a status or a kind has` };
}

function breachedPaths(definition: Definition, lines: Line[]): string[] {
  const { name } = definition;
  // To an index, a fixed value is like any other that can repeat.
  const fields = lines
    .filter(({ isOffer }) => !isOffer)
    .map(({ path, rule }) => ({ path, line: 1, rule: { kind: rule === 'value' ? 'text' : rule }, written: rule }));
  const collections = new Map([[name, { name, line: 1, sample: 1, fields, references: [] }]]);
  return breachesOf(compile({ collections, keepTypes: [] }).get(name)!, definition, []).map(({ path }) => path);
}

/** Where an index would refuse a rule, takes the first that it accepts. */
function fitIndexes(definition: Definition, given: Line[]): Line[] {
  let lines = given;
  for (const breached of new Set(breachedPaths(definition, lines))) {
    const path = breached.split('.');
    const others = lines.filter((line) => line.path.slice(0, path.length).some((name, at) => name !== path[at]));
    const choices = (['scramble', 'email', 'remove', 'keep'] as const)
      .filter((rule) => rule !== 'remove' || path[0] !== '_id')
      .map((rule) => [
        ...others,
        { path, rule, why: `an index needs this rule${rule === 'keep' ? ': REVIEW, since it stays real' : ''}` },
      ]);
    lines = choices.find((choice) => !breachedPaths(definition, choice).includes(breached)) ?? lines;
  }
  return lines;
}

function write(name: string, lines: Line[], references: [string[], string][], remarks: string[]): string[] {
  const fields = lines.map(({ path, rule, value, isOffer, why }) => {
    return `      ${isOffer ? '# ' : ''}${yamlName(path.join('.'))}: ${value ? `{ value: ${value} }` : rule}${why ? ` # ${why}` : ''}`;
  });
  const body = [
    ...(references.length > 0 ? ['    references:'] : []),
    ...references.map(([path, target]) => `      ${yamlName(path.join('.'))}: ${yamlName(target)}`),
    ...(fields.length > 0 ? ['    fields:', ...fields] : []),
  ];
  const comments = remarks.map((remark) => `  # ${printable(remark, 500)}`);
  return [...comments, `  ${yamlName(name)}:${body.length > 0 ? '' : ' {}'}`, ...body];
}

export async function suggestMask(source: Source, { signal, progress }: Task) {
  const definitions = (await source.catalog()).filter((each) => !isView(each) && each.name !== 'system.js');
  if (definitions.length === 0)
    throw new TildeError('NOT_FOUND', `${source.shown} has no collection.`, "Check the database's name.");
  const all: (Surveyed & { definition: Definition; count: number })[] = [];
  for (const definition of definitions.toSorted(byShownName)) {
    signal.throwIfAborted();
    progress({ step: 'Sampling collections', done: all.length, total: definitions.length });
    const shape = shapeOf(await sampleOf(source, definition));
    all.push({ name: definition.name, paths: pathsOf(shape), definition, count: shape.count });
  }
  const targets = all.filter(({ definition }) => !isTimeSeries(definition));
  const warnings: string[] = [];
  const text = [
    '# A draft from a sample. Whatever is not listed is scrambled, and a collection that is not listed stays empty.',
    '# Add `sample: 10%` to a collection to keep a part of it, and of those whose references lead to it.',
    'collections:',
  ];
  for (const surveyed of all) {
    const { definition, paths, count } = surveyed;
    const name = shownName(definition.name);
    const [lines, references, remarks]: [Line[], [string[], string][], string[]] = [[], [], []];
    const demanded = demandedValues(definition);
    for (const each of paths) {
      signal.throwIfAborted();
      const { path, isMap } = each;
      const isRemoved = lines.some(
        (line) => line.rule === 'remove' && line.path.every((part, at) => path[at] === part),
      );
      if (isRemoved) continue;
      if (isMap) warnings.push(namesAreData(name, path));
      if (isMap && path.length === 0) {
        // Its true fields are listed, so that the rest can go.
        const fields = paths.filter(
          (other) => other.path.length === 1 && ![ANY, '_id'].includes(other.path[0]!) && isWritable(other.path),
        );
        lines.push({ path: [ANY], rule: 'remove', why: 'the other names look like data' });
        lines.push(
          ...fields
            .map((other) => guess(other, count))
            .map((line, at): Line => (line && !line.isOffer ? line : { path: fields[at]!.path, rule: 'scramble' })),
        );
        break;
      }
      if (path.length === 0 || !isWritable(path)) continue;
      const target = isMap ? undefined : await targetOf(source, surveyed, each, targets);
      const value = demanded.get(path.join('.'));
      const why = 'the validator allows only some values, so a scramble would break it. Or keep it';
      const line = value ? { path, rule: 'value' as const, value, why } : guess(each, count);
      if (target) references.push([path, target]);
      else if (line && (path[0] !== '_id' || line.rule === 'email')) lines.push(line);
    }
    for (const path of expiringPaths(definition))
      remarks.push(`A TTL deletes by ${path}. Keep that, or branches will lose documents.`);
    const isFree = ({ path }: Line) => !references.some(([outer]) => outer.every((part, at) => path[at] === part));
    text.push(
      ...write(
        name,
        (isTimeSeries(definition) ? lines : fitIndexes(definition, lines)).filter(isFree),
        references,
        remarks,
      ),
    );
  }
  return { source: source.shown, mask: `${text.join('\n')}\n`, warnings };
}
