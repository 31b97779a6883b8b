// Writing to the terminal. Everything that users or the server wrote passes through `safe` on its way there.
import { once } from 'node:events';
import { styleText } from 'node:util';
import { valueText } from '../../../base/bson/escapes.ts';
import { TildeError } from '../../../base/errors.ts';
import { printable } from '../../../base/quote.ts';

const FLUSH_CHARS = 64 * 1024;

export type Style = Parameters<typeof styleText>[0];

export const safe = (text: string): string => printable(text, Infinity);

/** Colours only where standard output is a terminal that wants it. */
export const paint = (style: Style, text: string): string => styleText(style, text);

/** On one line. The escapes that `safe` adds are JSON's own, so the value is unchanged. */
export const json = (value: unknown): string => safe(JSON.stringify(value));

/** A document, an id or a field's value, as `--put`, `--id` and `--set` read it. */
export const bsonText = (value: unknown): string => safe(valueText(value));

export const indentedJson = (value: unknown): string[] => JSON.stringify(value, null, 2).split('\n').map(safe);

export const canPrompt = (): boolean => process.stdin.isTTY && process.stderr.isTTY;

export async function confirmOrCancel(message: string): Promise<void> {
  const { confirm } = await import('@clack/prompts');
  if ((await confirm({ message, initialValue: false, output: process.stderr })) !== true) {
    throw new TildeError('CANCELLED', 'Nothing was changed.', 'Answer yes, or add --yes, to go ahead.');
  }
}

export async function write(text: string): Promise<void> {
  if (!process.stdout.write(text)) await once(process.stdout, 'drain');
}

export async function print(lines: Iterable<string>): Promise<void> {
  let text = '';
  for (const line of lines) {
    text += `${line}\n`;
    if (text.length < FLUSH_CHARS) continue;
    await write(text);
    text = '';
  }
  await write(text);
}

/** A remark on standard error, where it does not mix with a result. */
export function remark(label: string, style: Style, text: string): void {
  process.stderr.write(`${styleText(style, `${label}:`, { stream: process.stderr })} ${safe(text)}\n`);
}

export function reportError({ code, message, hint }: TildeError): void {
  remark('error', 'red', `${message} [${code}]`);
  remark('hint', 'cyan', hint);
}

export const shellWord = (text: string): string =>
  /^[\w/][\w~/.:=@%+,-]*$/.test(text) ? text : safe(`'${text.replaceAll("'", "'\\''")}'`);
