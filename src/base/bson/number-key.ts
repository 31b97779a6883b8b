// The part of a key that holds a number: the same bytes for the same exact value, whichever of the four types holds it.
//
//   8 bytes   the integer part (towards zero), clamped to a long; big-endian, with the top bit flipped
//   1 byte    01 if that is the whole number; else 00 before a negative rest, or 02 before a positive one
//   the rest  the fraction, or the whole number where it was clamped, as 0.DIGITS × 10^E: E + 0x8000 in two bytes,
//             the digits in ASCII without trailing zeros, and 00. Infinity is ff fe. A negative rest is inverted.
//
// NaN is eleven zeros, which sorts below every number.
import { type Decimal, exactDecimal, readDecimal } from './decimal.ts';
import { type Element, Type } from './raw.ts';

const MIN_LONG = -(2n ** 63n);
const MAX_LONG = 2n ** 63n - 1n;
const NAN_BODY = '\0'.repeat(11);

const scratch = Buffer.alloc(8);

export function numberBody(bytes: Buffer, { type, value }: Element): string {
  if (type === Type.int32) return integerBody(BigInt(bytes.readInt32LE(value)));
  if (type === Type.int64) return integerBody(bytes.readBigInt64LE(value));
  if (type === Type.double) return doubleBody(bytes.readDoubleLE(value));
  const decimal = readDecimal(bytes, value);
  return typeof decimal === 'number' ? doubleBody(decimal) : finiteBody(decimal);
}

function doubleBody(number: number): string {
  if (Number.isNaN(number)) return NAN_BODY;
  if (!Number.isFinite(number)) return infinityBody(number < 0);
  return finiteBody(exactDecimal(number));
}

function finiteBody({ coefficient, exponent }: Decimal): string {
  const scale = 10n ** BigInt(Math.abs(exponent));
  const integer = exponent < 0 ? coefficient / scale : coefficient * scale;
  if (integer < MIN_LONG) return integerPart(MIN_LONG) + rest(coefficient, exponent);
  if (integer > MAX_LONG) return integerPart(MAX_LONG) + rest(coefficient, exponent);
  const fraction = exponent < 0 ? coefficient % scale : 0n;
  return fraction === 0n ? integerBody(integer) : integerPart(integer) + rest(fraction, exponent);
}

const integerBody = (integer: bigint): string => `${integerPart(integer)}\x01`;

const infinityBody = (negative: boolean): string =>
  integerPart(negative ? MIN_LONG : MAX_LONG) + signed(negative, '\xff\xfe');

function integerPart(integer: bigint): string {
  scratch.writeBigUInt64BE(integer - MIN_LONG);
  return scratch.toString('latin1');
}

function rest(coefficient: bigint, exponent: number): string {
  const digits = String(coefficient < 0n ? -coefficient : coefficient);
  const biased = 0x8000 + digits.length + exponent;
  return signed(coefficient < 0n, `${String.fromCharCode(biased >> 8, biased & 0xff)}${digits.replace(/0+$/, '')}\0`);
}

function signed(negative: boolean, magnitude: string): string {
  if (!negative) return `\x02${magnitude}`;
  return `\0${magnitude.replace(/./gs, (byte) => String.fromCharCode(byte.charCodeAt(0) ^ 0xff))}`;
}
