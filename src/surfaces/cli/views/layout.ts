// Tables and lists of fields. They escape every cell.
import { createRequire } from 'node:module';
import { json, paint, type Style, safe } from './terminal.ts';

/** A longer cell pushes the rest of its own row aside, and leaves the others as they are. */
const MAX_COLUMN_CHARS = 64;

const TIME_UNITS = Object.entries({ d: 86_400, h: 3600, m: 60 });
const VERDICTS: Record<string, Style> = {
  ok: 'green',
  succeeded: 'green',
  applied: 'green',
  failed: 'red',
  interrupted: 'red',
  degraded: 'red',
};

export class Styled {
  readonly style: Style;
  readonly value: unknown;

  constructor(style: Style, value: unknown) {
    this.style = style;
    this.value = value;
  }
}

export function textOf(value: unknown): string {
  if (value === null || value === undefined) return '-';
  if (typeof value === 'boolean') return value ? 'yes' : 'no';
  return typeof value === 'string' ? safe(value) : json(value);
}

/** `toLocaleString` would first load a locale, which takes longer than most commands do. */
export const grouped = (amount: number): string => String(amount).replace(/\B(?=(?:\d{3})+$)/g, ',');

export const count = (amount: number, noun: string, plural = `${noun}s`): string =>
  `${grouped(amount)} ${amount === 1 ? noun : plural}`;

/** A template tag that escapes the users' text in a sentence. */
export const say = (parts: TemplateStringsArray, ...values: unknown[]): string =>
  String.raw({ raw: parts }, ...values.map(textOf));

/** A time in whole seconds. Do not use it for an entry's time, which when rounded would name an earlier position. */
export const moment = (instant: string | null): string | null => instant?.replace(/\.\d+Z$/, 'Z') ?? null;

export const inSeconds = (seconds: number): string => `${seconds.toFixed(1)} s`;

export function span(seconds: number): string {
  const [unit, size] = TIME_UNITS.find(([, length]) => seconds >= length && seconds % length === 0) ?? ['s', 1];
  return `${seconds / size}${unit}`;
}

/** A verdict, coloured by what it means. */
export const verdict = (word: string): Styled => new Styled(VERDICTS[word] ?? 'yellow', word);

const words = (name: string) => name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

let stringWidth: typeof import('string-width') | undefined;

/** Unicode's tables are loaded only for text that needs them. */
function widthOf(text: string): number {
  if (/^[ -~]*$/.test(text)) return text.length;
  stringWidth ??= createRequire(import.meta.url)('string-width') as typeof import('string-width');
  return stringWidth.default(text);
}

export function align(rows: unknown[][]): string[] {
  const cells = rows.map((row) =>
    row.map((cell) => {
      const text = textOf(cell instanceof Styled ? cell.value : cell);
      return { shown: cell instanceof Styled ? paint(cell.style, text) : text, width: widthOf(text) };
    }),
  );
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, { width }] of row.entries()) {
      if (width <= MAX_COLUMN_CHARS) widths[column] = Math.max(widths[column] ?? 0, width);
    }
  }
  const padding = (column: number, width: number) => ' '.repeat(Math.max((widths[column] ?? 0) - width, 0));
  return cells.map((row) =>
    row
      .map(({ shown, width }, column) => shown + padding(column, width))
      .join('  ')
      .trimEnd(),
  );
}

/** The rows' field names are the headings. */
export function table(rows: object[]): string[] {
  if (!rows[0]) return [];
  const headings = Object.keys(rows[0]).map((name) => new Styled('dim', words(name).toUpperCase()));
  return align([headings, ...rows.map((row) => Object.values(row))]);
}

/** Leaves out the fields that are null. */
export function fields(record: object): string[] {
  const present = Object.entries(record).filter(([, value]) => value !== null && value !== undefined);
  return align(present.map(([name, value]) => [new Styled('dim', words(name)), value]));
}

export const indent = (lines: string[]): string[] => lines.map((line) => `  ${line}`);

export const section = (title: string, lines: string[]): string[] =>
  lines.length > 0 ? ['', paint('bold', title), ...indent(lines)] : [];

/** Any result: its plain fields, and then each of its lists. */
export function outline(result: object): string[] {
  const entries = Object.entries(result).filter(([name]) => name !== 'next');
  const lists = entries.filter((entry): entry is [string, unknown[]] => Array.isArray(entry[1]));
  return [
    ...fields(Object.fromEntries(entries.filter(([, value]) => !Array.isArray(value)))),
    ...lists.flatMap(([name, items]) =>
      section(words(name), typeof items[0] === 'object' ? table(items as object[]) : items.map(textOf)),
    ),
  ];
}

export const writeBackFlag = (isNeeded: boolean): string => (isNeeded ? ' --write-back URI' : '');

export const wayBack = (operation: number, writeBack = false): string =>
  paint('dim', `\`tilde op undo ${operation}${writeBackFlag(writeBack)}\` takes it back.`);

export const warning = (text: string): string => paint('yellow', say`Warning: ${text}`);
