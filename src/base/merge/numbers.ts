// Ours + (theirs − base), in the widest type of the three, as `$inc` by theirs' difference would give it.
import { type Decimal, decimalValue, readDecimal } from '../bson/decimal.ts';
import { doubleValue, NUMBER_TYPES, Type } from '../bson/raw.ts';
import type { Value } from './values.ts';

/** MongoDB turns a double into a decimal of 15 digits, by way of one with 34. */
const DOUBLE_DIGITS = 15;
const DECIMAL_DIGITS = 34;

type Terms = [base: Value, ours: Value, theirs: Value];

export const isNumber = (value: Value): boolean => NUMBER_TYPES.includes(value.type);

/** Undefined where no sum is sound: with NaN or an infinity, past a long's range, or past a decimal's 34 digits. */
export function addNumbers(...terms: Terms): Value | undefined {
  if (!terms.every(isNumber)) return undefined;
  const has = (type: number) => terms.some((term) => term.type === type);
  if (has(Type.decimal128)) return addDecimals(terms);
  const [base, ours, theirs] = terms;
  if (has(Type.double)) {
    const sum = asDouble(ours) + (asDouble(theirs) - asDouble(base));
    return Number.isFinite(sum) ? { type: Type.double, value: doubleValue(sum) } : undefined;
  }
  const sum = asInteger(ours) + asInteger(theirs) - asInteger(base);
  if (sum !== BigInt.asIntN(64, sum)) return undefined;
  const value = Buffer.allocUnsafe(8);
  value.writeBigInt64LE(sum);
  const isLong = has(Type.int64) || sum !== BigInt.asIntN(32, sum);
  return isLong ? { type: Type.int64, value } : { type: Type.int32, value: value.subarray(0, 4) };
}

const asInteger = ({ type, value }: Value): bigint =>
  type === Type.int32 ? BigInt(value.readInt32LE()) : value.readBigInt64LE();

const asDouble = (term: Value): number =>
  term.type === Type.double ? term.value.readDoubleLE() : Number(asInteger(term));

function asDecimal(term: Value): Decimal | number {
  if (term.type === Type.decimal128) return readDecimal(term.value);
  if (term.type !== Type.double) return { coefficient: asInteger(term), exponent: 0 };
  const double = term.value.readDoubleLE();
  if (!Number.isFinite(double)) return double;
  if (double === 0) return { coefficient: 0n, exponent: 0 };
  const [digits = '', power] = Math.abs(double)
    .toExponential(DECIMAL_DIGITS - 1)
    .split('e');
  const [all, unit] = [BigInt(digits.replace('.', '')), 10n ** BigInt(DECIMAL_DIGITS - DOUBLE_DIGITS)];
  // A tie goes to the even digit.
  const rounded = (all + unit / 2n - 1n + ((all / unit) % 2n)) / unit;
  const carry = rounded === 10n ** BigInt(DOUBLE_DIGITS) ? 1 : 0;
  const magnitude = rounded / 10n ** BigInt(carry);
  return { coefficient: double < 0 ? -magnitude : magnitude, exponent: Number(power) + 1 - DOUBLE_DIGITS + carry };
}

function addDecimals(terms: Terms): Value | undefined {
  const [base, ours, theirs] = terms.map(asDecimal);
  if (typeof base !== 'object' || typeof ours !== 'object' || typeof theirs !== 'object') return undefined;
  const exponent = Math.min(base.exponent, ours.exponent, theirs.exponent);
  const scaled = (term: Decimal) => term.coefficient * 10n ** BigInt(term.exponent - exponent);
  const value = decimalValue({ coefficient: scaled(ours) + scaled(theirs) - scaled(base), exponent });
  return value && { type: Type.decimal128, value };
}
