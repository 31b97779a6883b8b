import { redact } from './errors.ts';

const MAX_QUOTED_CHARS = 80;
const MAX_SCANNED_CHARS = 4096;

/** What a person typed, made fit for a message: quoted, short, and with no character that a terminal would act on. */
export function quote(text: string): string {
  // Redacted first: cutting a pasted URI short could remove the `@` by which its password is recognised.
  return printable(JSON.stringify(redact(text.slice(0, MAX_SCANNED_CHARS))), MAX_QUOTED_CHARS);
}

export function printable(text: string, maxChars: number): string {
  const escaped = text
    .slice(0, maxChars + 1)
    .replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);
  return escaped.length > maxChars ? `${escaped.slice(0, maxChars - 1).toWellFormed()}…` : escaped;
}

/** For a message: the first few, and how many more there are. */
export const someOf = (names: readonly string[], shown: number): string =>
  names.slice(0, shown).join(', ') + (names.length > shown ? ` and ${names.length - shown} more` : '');
