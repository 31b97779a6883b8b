// Tries a mask file on a sample of its source, under a key that is thrown away. It shows no value that the mask hides.

import { randomBytes } from 'node:crypto';
import { mapInTurns } from '../../base/async/breathe.ts';
import type { Task } from '../../base/async/task.ts';
import { displayValue } from '../../base/bson/display.ts';
import { documentKey } from '../../base/bson/key.ts';
import { Type } from '../../base/bson/raw.ts';
import { byShownName, type Definition, isTimeSeries, isView, shownName } from '../../base/catalog/collection.ts';
import { seriesOf } from '../../base/catalog/series.ts';
import { META_DATABASE } from '../../base/database-names.ts';
import { freshWords } from '../../base/masks/fakes.ts';
import { valuesAt } from '../../base/masks/paths.ts';
import { KEY_BYTES } from '../../base/masks/prf.ts';
import type { MaskFile, RuleNode } from '../../base/masks/rules.ts';
import { printable } from '../../base/quote.ts';
import { Scratch } from '../../copies/scratch.ts';
import type { Engine } from '../../upstream/evaluate.ts';
import { MaskSieve } from '../sources/masked.ts';
import { DatabaseSource, type Source } from '../sources/source.ts';
import type { Tilde } from '../tilde.ts';
import { scrambledExpiries, valuesInDefinition } from './definitions.ts';
import { type Surveyed, targetOf } from './joins.ts';
import { strayCollections, strayPaths } from './names.ts';
import { namesAreData, type Path, pathsOf, sampleOf, shapeOf } from './survey.ts';
import { type Pair, tryIndexes, tryValidator } from './trials.ts';

/** Scratch databases belong to a project, and here there is none yet. */
const NO_PROJECT = 0;
const MAX_EXAMPLES = 200;
const MAX_EXAMPLE_CHARS = 60;
/** Two fields that share so many long values hold the same thing. */
const SHARED = { values: 3, bytes: 12 };

interface Finding {
  line: number | null;
  message: string;
}

const finding = ({ line, message, hint }: { line: number; message: string; hint: string }): Finding => ({
  line: line || null,
  message: `${message} ${hint}`.replace(/^(?:no|the) /, (word) => word[0]!.toUpperCase() + word.slice(1)),
});

class Check {
  readonly problems: Finding[] = [];
  readonly warnings: Finding[] = [];
  readonly surveyed: Surveyed[] = [];
  readonly #sieve: MaskSieve;
  readonly #source: Source;
  readonly #engine: Engine;

  constructor(sieve: MaskSieve, source: Source, engine: Engine) {
    this.#sieve = sieve;
    this.#source = source;
    this.#engine = engine;
  }

  #nodeAt(collection: string, path: string[]): RuleNode {
    return this.#sieve.roots.get(shownName(collection))!.down(path);
  }

  async collection(definition: Definition, scratch: Scratch) {
    const { masker, file } = this.#sieve;
    const name = shownName(definition.name);
    const [root, rules] = [this.#nodeAt(name, []), file.collections.get(name)!];
    const sample = await sampleOf(this.#source, definition);
    const shape = shapeOf(sample);
    const paths = pathsOf(shape);
    this.surveyed.push({ name: definition.name, paths });
    const refusals = [...(await strayPaths(this.#source, rules, shape)), ...this.#sieve.breaches(definition)];
    this.problems.push(...refusals.map(finding));
    const pairs = await mapInTurns(sample, (real) => ({ real, masked: masker.document(root, real) }));
    if (!isTimeSeries(definition) && !root.keepsAll) await this.#try(definition, scratch, pairs, paths);
    this.warnings.push(...scrambledExpiries(definition, root, file.keepTypes).map(finding));
    for (const { path, real } of paths.filter(({ isMap }) => isMap)) {
      const { other, line } = root.down(real);
      if (other.rule.kind === 'remove' || other.rule.kind === 'value' || other.keepsAll) continue;
      this.warnings.push(finding({ line, message: namesAreData(name, path), hint: 'Give it the rule remove.' }));
    }
    const timeField = seriesOf(definition)?.timeField;
    const fields = paths
      .filter(({ values }) => values.length > 0)
      .slice(0, MAX_EXAMPLES)
      .map(({ path, real }) => {
        const node = root.down(real);
        const isShifted = path.join('.') === timeField && !masker.keeps(node, Type.date);
        return { path: path.join('.'), rule: node.written, example: isShifted ? null : exampleOf(pairs, real) };
      });
    return { name, sample: rules.sample, tried: sample.length, fields };
  }

  async #try(definition: Definition, scratch: Scratch, pairs: Pair[], paths: Path[]): Promise<void> {
    const { name } = definition;
    const { count, names } = await tryValidator(this.#engine, definition, pairs);
    const shown = names.filter((each) => paths.some(({ path }) => path[0] === each));
    if (count > 0) {
      const cause = shown.length > 0 ? `, because of ${shown.join(', ')}` : '';
      const message = `The validator of ${name} refuses ${count} of ${pairs.length} masked documents${cause}.`;
      const line = shown.map((each) => this.#nodeAt(name, [each]).line).find(Boolean) ?? 0;
      const hint = 'Updates to them would fail. Keep those fields, or give them a {value: ...} that passes.';
      this.problems.push(finding({ line, message, hint }));
    }
    if (this.#sieve.breaches(definition).length > 0) return;
    // A sample can hold a document twice.
    const distinct = new Map(pairs.map(({ masked }) => [documentKey(masked), masked]));
    for (const refusal of await tryIndexes(scratch, definition, [...distinct.values()])) {
      const message = `The index ${refusal.index} of ${name} refuses ${refusal.count} of ${distinct.size} masked documents.`;
      this.problems.push(finding({ line: 0, message, hint: 'Give its fields the rule keep, scramble or remove.' }));
    }
  }

  /** What two fields must have in common for their values of one type to stay equal. */
  #treatment(node: RuleNode, type: number): string {
    const { kind } = node.rule;
    if (this.#sieve.masker.keeps(node, type) || (kind === 'hide' && type === Type.objectId)) return 'keep';
    if (kind === 'jitter' || kind === 'value' || kind === 'remove') return JSON.stringify(node.rule);
    return kind === 'hide' || type !== Type.string ? 'scramble' : kind;
  }

  async joins({ signal }: Task): Promise<void> {
    const holders = new Map<string, { title: string; node: RuleNode }[]>();
    const shared = new Map<string, number>();
    const reported = new Set<string>();
    for (const own of this.surveyed) {
      for (const each of own.paths.filter(({ values }) => values.length > 0)) {
        signal.throwIfAborted();
        const [title, node] = [[shownName(own.name), ...each.path].join('.'), this.#nodeAt(own.name, each.real)];
        if (node.rule.kind === 'remove') continue;
        const compare = (other: { title: string; node: RuleNode }, type: number, findings: Finding[], hint: string) => {
          if (this.#treatment(node, type) === this.#treatment(other.node, type) || reported.has(title)) return;
          reported.add(title);
          const message = `${title} (${node.written}) seems to hold the values of ${other.title} (${other.node.written}), but their rules differ, so they would not join.`;
          findings.push(finding({ line: node.line || other.node.line, message, hint }));
        };
        const target = await targetOf(this.#source, own, each, this.surveyed);
        if (target) {
          const id = { title: `${target}._id`, node: this.#nodeAt(target, ['_id']) };
          compare(id, each.values[0]!.type, this.problems, 'List it under references.');
        }
        for (const { type, value } of each.values) {
          if (type !== Type.string || value.length < SHARED.bytes) continue;
          const others = holders.get(value.toString('latin1')) ?? [];
          for (const other of others.filter((holder) => holder.title !== title)) {
            const pair = `${title}\0${other.title}`;
            shared.set(pair, (shared.get(pair) ?? 0) + 1);
            if (shared.get(pair) === SHARED.values) compare(other, type, this.warnings, 'Give both one rule.');
          }
          holders.set(value.toString('latin1'), [...others.slice(-SHARED.values), { title, node }]);
        }
      }
    }
  }
}

function exampleOf(pairs: Pair[], path: string[]): string | null {
  for (const { masked } of pairs) {
    const found = valuesAt(masked, path).find(({ type }) => type !== Type.null && type !== Type.document);
    if (found) return printable(JSON.stringify(displayValue(masked, found)), MAX_EXAMPLE_CHARS);
  }
  return null;
}

export async function checkMask(tilde: Tilde, source: Source, file: MaskFile, task: Task) {
  // Unmasked documents go only to the MongoDB that they came from.
  const engine = source instanceof DatabaseSource ? source : { upstream: tilde.upstream, database: META_DATABASE };
  const check = new Check(new MaskSieve(file, randomBytes(KEY_BYTES), await freshWords()), source, engine);
  const definitions = (await source.catalog()).sort(byShownName);
  check.problems.push(...strayCollections(file, definitions).map(finding));
  const stored = definitions.filter((each) => !isView(each));
  const isListed = ({ name }: Definition) => file.collections.has(shownName(name));
  const collections = [];
  for (const definition of stored.filter(isListed)) {
    task.signal.throwIfAborted();
    task.progress({ step: 'Trying collections', done: collections.length, total: file.collections.size });
    using scratch = new Scratch(tilde, NO_PROJECT);
    collections.push(await check.collection(definition, scratch));
  }
  await check.joins(task);
  return {
    ok: check.problems.length === 0,
    source: source.shown,
    collections,
    unlisted: stored.filter((each) => !isListed(each)).map(({ name }) => shownName(name)),
    definitions: definitions.flatMap((each) =>
      valuesInDefinition(each).map((found) => ({ collection: shownName(each.name), ...found })),
    ),
    problems: check.problems,
    warnings: check.warnings,
  };
}
