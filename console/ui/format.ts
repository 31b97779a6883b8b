// Numbers, times and BSON values as text.
import { FIELD_ORDER, membersInOrder } from '../../src/base/bson/escapes.ts';
import { printable } from '../../src/base/quote.ts';

const MAX_NAME_CHARS = 300;
const LINE_CHARS = 56;

export const count = (n: number) => n.toLocaleString('en', { maximumFractionDigits: 2 });
export const counted = (n: number, one: string, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

function scaled(value: number, units: [name: string, size: number][]): string {
  const [name, size] = units.findLast(([, least]) => value >= least) ?? units[0] ?? [];
  return `${(value / (size ?? 1)).toLocaleString('en', { maximumSignificantDigits: 3 })} ${name}`;
}

export const bytes = (n: number) =>
  scaled(
    n,
    ['B', 'KiB', 'MiB', 'GiB', 'TiB'].map((name, power) => [name, 1024 ** power]),
  );

export const duration = (ms: number) =>
  scaled(ms, Object.entries({ ms: 1, s: 1000, min: 60_000, h: 3_600_000, d: 86_400_000 }));

/** In the reader's zone. Swedish is the locale that writes it as `2026-12-30 10:00:00`. */
export const localTime = (instant: string) => new Date(instant).toLocaleString('sv');

/** Control characters and those that turn text around are spelled out, so that one name cannot pose as another. */
export const name = (text: string) => printable(text, MAX_NAME_CHARS);

const literal = (value: unknown) => printable(JSON.stringify(value), Infinity);
const key = (text: string) => (/^[a-z_$][\w$]*$/i.test(text) ? text : literal(text));

/** A name with a dot in it is quoted, to tell it from a nested field. */
export const fieldPath = (path: string[]) =>
  name(path.map((part) => (/^[^.\s"]+$/.test(part) ? part : JSON.stringify(part))).join('.'));

const CONSTRUCTORS = new Map([
  ['$oid', 'ObjectId'],
  ['$date', 'ISODate'],
  ['$numberLong', 'NumberLong'],
  ['$numberDecimal', 'NumberDecimal'],
]);

/** Extended JSON as mongosh would write it, which the server also reads. It wraps where it is given an indent. */
export function shellText(value: unknown, indent?: string): string {
  if (typeof value !== 'object' || value === null) return literal(value);
  const entries = membersInOrder(value);
  const [wrapper = '', wrapped] = entries[0] ?? [];
  const maker = entries.length === 1 && typeof wrapped === 'string' && CONSTRUCTORS.get(wrapper);
  // A point or an exponent makes a number a double.
  if (wrapper === '$numberDouble' && typeof wrapped === 'string' && /^-?\d+[.e][\de+-]+$/.test(wrapped)) return wrapped;
  if (maker) return `${maker}(${literal(wrapped)})`;
  const list = Array.isArray(value);
  const inner = indent === undefined ? undefined : `${indent}  `;
  const parts = entries.map(([field, item]) => (list ? '' : `${key(field)}: `) + shellText(item, inner));
  const line = parts.join(', ');
  const fits = inner === undefined || line.length <= LINE_CHARS;
  const body = fits ? line : `\n${inner}${parts.join(`,\n${inner}`)}\n${indent}`;
  return list ? `[${body}]` : `{${body}}`;
}

export const idText = (id: unknown) => name(shellText(id));

/** A document, and not a wrapper such as `{$oid}`. */
export const isDocument = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' &&
  value !== null &&
  !Array.isArray(value) &&
  !Object.keys(value).some((field) => field.startsWith('$') && field !== FIELD_ORDER);
