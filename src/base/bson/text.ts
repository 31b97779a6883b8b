// BSON's text, to JSON and back. MongoDB does not check that it is UTF-8.
import { isUtf8 } from 'node:buffer';
import { STRING_BYTES } from './escapes.ts';

export function displayText(bytes: Buffer, start: number, end: number): string | { [STRING_BYTES]: string } {
  const text = bytes.toString('utf8', start, end);
  if (!text.includes('\ufffd') || isUtf8(bytes.subarray(start, end))) return text;
  const encoded = (byte: string) => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, '0')}`;
  return { [STRING_BYTES]: bytes.toString('latin1', start, end).replace(/[^ -$&-~]/g, encoded) };
}

/** Undefined unless it is printable ASCII, with two hexadecimal digits after each `%`. */
export function percentDecoded(text: unknown): Buffer | undefined {
  if (typeof text !== 'string' || /[^ -~]|%(?![0-9a-f]{2})/i.test(text)) return undefined;
  const decoded = (encoded: string) => String.fromCharCode(Number.parseInt(encoded.slice(1), 16));
  return Buffer.from(text.replace(/%../g, decoded), 'latin1');
}
