// Counts the branches that an input takes through the product, by adding probes to its modules as they load.
import { registerHooks, stripTypeScriptTypes } from 'node:module';
import { parse } from 'acorn';

const PRODUCT = ['src', 'proxy'].map((folder) => new URL(`../../${folder}/`, import.meta.url).href);
const EDGES = 2 ** 16;
const MAX_WORD_CHARS = 40;
/** By kind of node, the children that may or may not run. */
const BRANCHES = {
  IfStatement: ['consequent', 'alternate'],
  ConditionalExpression: ['consequent', 'alternate'],
  LogicalExpression: ['right'],
  ForStatement: ['body'],
  ForOfStatement: ['body'],
  WhileStatement: ['body'],
  ArrowFunctionExpression: ['body'],
  FunctionExpression: ['body'],
  FunctionDeclaration: ['body'],
};

/** The names and short strings in the loaded modules: what their parsers look for. */
export const words = new Set<string>();
const hits = new Uint32Array(EDGES);
const seen = new Uint32Array(EDGES);
const touched = [];
let previous = 0;
let probes = 0;

globalThis.fuzzProbe = (id) => {
  const edge = (id ^ previous) % EDGES;
  previous = id >>> 1;
  if (hits[edge]++ === 0) touched.push(edge);
};

/** Forgets the last run. Returns whether it took a new edge, or a known one a new order of magnitude of times. */
export function wasNovel() {
  let novel = false;
  for (const edge of touched.splice(0)) {
    const magnitude = 1 << Math.clz32(hits[edge]);
    novel ||= !(seen[edge] & magnitude);
    seen[edge] |= magnitude;
    hits[edge] = 0;
  }
  previous = 0;
  return novel;
}

export const edgesSeen = () => seen.filter(Boolean).length;

function instrument(source) {
  const insertions = [];
  const probe = () => `fuzzProbe(${Math.imul(++probes, 0x9e3779b1) >>> 16})`;
  function visit(node, isBranch) {
    const word = node.type === 'Property' ? node.key.name : node.value;
    if (typeof word === 'string' && word.length <= MAX_WORD_CHARS) for (const part of word.split('.')) words.add(part);
    const wraps = isBranch && node.type !== 'BlockStatement';
    const isStatement = node.type.endsWith('Statement');
    if (wraps) insertions.push([node.start, isStatement ? `{${probe()};` : `(${probe()},`]);
    else if (isBranch) insertions.push([node.start + 1, `${probe()};`]);
    if (node.type === 'SwitchCase' && node.consequent[0]) insertions.push([node.consequent[0].start, `${probe()};`]);
    for (const [key, value] of Object.entries(node)) {
      for (const child of [value].flat()) if (child?.type) visit(child, BRANCHES[node.type]?.includes(key));
    }
    if (wraps) insertions.push([node.end, isStatement ? '}' : ')']);
  }
  visit(parse(source, { ecmaVersion: 'latest', sourceType: 'module' }), false);
  insertions.sort(([a], [b]) => a - b);
  const pieces = insertions.map(([at, text], index) => source.slice(insertions[index - 1]?.[0] ?? 0, at) + text);
  return pieces.join('') + source.slice(insertions.at(-1)?.[0] ?? 0);
}

registerHooks({
  load(url, context, next) {
    const loaded = next(url, context);
    if (!PRODUCT.some((folder) => url.startsWith(folder))) return loaded;
    return {
      format: 'module',
      source: instrument(stripTypeScriptTypes(Buffer.from(loaded.source as Uint8Array).toString())),
    };
  },
});
