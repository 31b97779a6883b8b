// Decimal128, as a whole number and a power of ten.

/** The number `coefficient` × 10^`exponent`. */
export interface Decimal {
  coefficient: bigint;
  exponent: number;
}

const MAX_COEFFICIENT = 10n ** 34n - 1n;
const EXPONENT_BIAS = 6176;
const MAX_EXPONENT = 6111;

/** NaN and the infinities come as JavaScript's own. */
export function readDecimal(bytes: Buffer, at = 0): Decimal | number {
  const high = bytes.readBigUInt64LE(at + 8);
  const negative = high >> 63n === 1n;
  const combination = Number(high >> 58n) & 0b11111;
  if (combination === 0b11111) return Number.NaN;
  if (combination === 0b11110) return negative ? -Infinity : Infinity;
  const coefficient = (BigInt.asUintN(49, high) << 64n) | bytes.readBigUInt64LE(at);
  // IEEE 754 reads a coefficient of more than 34 digits as zero, and one that starts with 11 always has more.
  if (combination >= 0b11000 || coefficient > MAX_COEFFICIENT) return { coefficient: 0n, exponent: 0 };
  const exponent = Number(BigInt.asUintN(14, high >> 49n)) - EXPONENT_BIAS;
  return { coefficient: negative ? -coefficient : coefficient, exponent };
}

/** Undefined for a number that a Decimal128 could only round. Trailing zeros stay, as far as they fit. */
export function decimalValue({ coefficient, exponent }: Decimal): Buffer | undefined {
  let [magnitude, power] = [coefficient < 0n ? -coefficient : coefficient, exponent];
  for (; magnitude > MAX_COEFFICIENT; magnitude /= 10n, power++) if (magnitude % 10n !== 0n) return undefined;
  if (power > MAX_EXPONENT || power < -EXPONENT_BIAS) return undefined;
  const bytes = Buffer.allocUnsafe(16);
  const sign = coefficient < 0n ? 1n << 63n : 0n;
  bytes.writeBigUInt64LE(BigInt.asUintN(64, magnitude));
  bytes.writeBigUInt64LE(sign | (BigInt(power + EXPONENT_BIAS) << 49n) | (magnitude >> 64n), 8);
  return bytes;
}

/** The exact value of a finite double. Doubling is exact, and n / 2^k is n × 5^k / 10^k. */
export function exactDecimal(number: number): Decimal {
  let [scaled, doublings] = [number, 0];
  for (; !Number.isInteger(scaled); doublings++) scaled *= 2;
  return { coefficient: BigInt(scaled) * 5n ** BigInt(doublings), exponent: -doublings };
}
