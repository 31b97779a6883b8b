// Scrambles numbers one to one. The number line is cut into classes whose members all fit the same BSON types, and each
// class is permuted. So 1, 1.0 and Long(1) give one number, each in its own type, and so do 0.5 and Decimal128("0.50").
import { type Decimal, exactDecimal } from '../bson/decimal.ts';
import type { Permutations } from './permutations.ts';

const POWERS = Array.from({ length: 35 }, (_none, power) => Number(`1e${power}`));
const SAFE = 2 ** 53;
const LONG = 2n ** 63n;
/** A double tells all numbers of up to this many digits apart. */
const DOUBLE_DIGITS = 15;
const DECIMAL_DIGITS = 34;

// A number keeps its sign and its count of digits. The cuts at 90 and 180 keep a latitude or a longitude valid.
const POSITIVE = [0, 10, 91, 181, ...POWERS.slice(3, 10), 2 ** 31, ...POWERS.slice(10, 16), SAFE];
const NEGATIVE = POSITIVE.map((cut) => (cut === 0 || cut === 2 ** 31 ? cut + 1 : cut));
const FRACTIONS = [0, 10, 90, 180, ...POWERS.slice(3, 16), Infinity];
const LONGS = [BigInt(SAFE), 10n ** 16n, 10n ** 17n, 10n ** 18n, LONG];

function bandOf(cuts: readonly number[], size: number): number {
  let band = 0;
  while (size >= cuts[band + 1]!) band++;
  return band;
}

/** The most digits before the point in a band of `FRACTIONS`. */
const digitsIn = (band: number): number => (band < 2 ? band + 1 : Math.max(band, 3));

/** For a fraction that both a double and a decimal hold exactly, such as 2.75: its places, two at least. Otherwise 0. */
function exactPlaces(size: number, band: number): number {
  if (!Number.isInteger(size * 2 ** (DECIMAL_DIGITS - 1))) return 0;
  let places = 2;
  while (!Number.isInteger(size * 2 ** places)) places++;
  if (digitsIn(band) + places > DECIMAL_DIGITS || FRACTIONS[band + 1]! * 2 ** places > SAFE) return 0;
  // The double that is nearest to a typed fraction can end early by chance. It stays with its like.
  const typed = typedPlaces(size, band);
  return typed === 0 || typed === places ? places : 0;
}

/** For a fraction that a person could have typed, such as 19.99: its places, two at least. Otherwise 0. */
function typedPlaces(size: number, band: number): number {
  for (let places = 2; places <= DOUBLE_DIGITS - digitsIn(band); places++)
    if (Math.round(size * POWERS[places]!) / POWERS[places]! === size) return places;
  return 0;
}

export function withoutZeros({ coefficient, exponent }: Decimal): Decimal {
  if (coefficient === 0n) return { coefficient, exponent: 0 };
  for (; coefficient % 10n === 0n; exponent++) coefficient /= 10n;
  return { coefficient, exponent };
}

export const nearestDouble = ({ coefficient, exponent }: Decimal): number => Number(`${coefficient}e${exponent}`);

function isDouble(decimal: Decimal): boolean {
  const double = nearestDouble(decimal);
  if (!Number.isFinite(double)) return false;
  const { coefficient, exponent } = withoutZeros(exactDecimal(double));
  return coefficient === decimal.coefficient && exponent === decimal.exponent;
}

function asLong({ coefficient, exponent }: Decimal): bigint | undefined {
  if (exponent < 0 || exponent > 18) return undefined;
  const whole = coefficient * 10n ** BigInt(exponent);
  return whole < LONG && whole >= -LONG ? whole : undefined;
}

const bits = new DataView(new ArrayBuffer(8));

export class Numbers {
  readonly #permutations: Permutations;

  constructor(permutations: Permutations) {
    this.#permutations = permutations;
  }

  /** For a safe integer. */
  integer(value: number): number {
    const cuts = value < 0 ? NEGATIVE : POSITIVE;
    const size = Math.abs(value);
    const band = bandOf(cuts, size);
    const result = this.#permutations.inRange(size, cuts[band]!, cuts[band + 1]!);
    return value < 0 ? -result : result;
  }

  double(value: number): number {
    if (Number.isSafeInteger(value)) return this.integer(value);
    // The least long is alone in its class.
    if (!Number.isFinite(value) || value === -(2 ** 63)) return value;
    const size = Math.abs(value);
    return Math.sign(value) * (size >= SAFE ? this.#mantissa(size) : this.#fraction(size));
  }

  #fraction(size: number): number {
    const band = bandOf(FRACTIONS, size);
    const exact = exactPlaces(size, band);
    const typed = exact || typedPlaces(size, band);
    const scale = exact ? 2 ** exact : POWERS[typed]!;
    const [from, to] = [FRACTIONS[band]! * scale, FRACTIONS[band + 1]! * scale];
    for (let result = size; ; ) {
      result = typed
        ? this.#permutations.inRange(Math.round(result * scale), from, to) / scale
        : this.#mantissa(result);
      if (Number.isInteger(result) || bandOf(FRACTIONS, result) !== band) continue;
      if (exactPlaces(result, band) === exact && (exact || typedPlaces(result, band) === typed)) return result;
    }
  }

  #mantissa(size: number): number {
    bits.setFloat64(0, size);
    const high = bits.getUint32(0);
    const result = this.#permutations.inRange((high & 0xfffff) * 2 ** 32 + bits.getUint32(4), 0, 2 ** 52);
    bits.setUint32(0, (high & 0xfff00000) | Math.floor(result / 2 ** 32));
    bits.setUint32(4, result >>> 0);
    return bits.getFloat64(0);
  }

  long(value: bigint): bigint {
    const fitsDouble = (each: bigint) => BigInt(Number(each)) === each;
    if (fitsDouble(value)) return BigInt(this.double(Number(value)));
    let size = value < 0n ? -value : value;
    const band = LONGS.findLastIndex((cut) => cut <= size);
    do size = this.#permutations.inLargeRange(size, LONGS[band]!, LONGS[band + 1]!);
    while (fitsDouble(size));
    return value < 0n ? -size : size;
  }

  /** Where the value is also a double far from 1, the result can have more digits than a Decimal128. */
  decimal(given: Decimal): Decimal {
    const value = withoutZeros(given);
    const long = asLong(value);
    if (long !== undefined) return { coefficient: this.long(long), exponent: 0 };
    if (isDouble(value)) return exactDecimal(this.double(nearestDouble(value)));
    const { exponent } = value;
    const sign = value.coefficient < 0n ? -1n : 1n;
    let size = sign * value.coefficient;
    const digits = String(size).length;
    const places = Math.max(-exponent, 2);
    if (exponent < 0 && Math.max(digits + exponent, 1) + places <= DOUBLE_DIGITS) {
      // So an amount of money looks the same in either type.
      const result = this.double(nearestDouble(value));
      return { coefficient: BigInt(Math.round(result * POWERS[places]!)), exponent: -places };
    }
    const bandOfSize = () => bandOf(FRACTIONS, Math.min(nearestDouble({ coefficient: size, exponent }), SAFE));
    const band = bandOfSize();
    for (;;) {
      size = this.#permutations.inLargeRange(size, 10n ** BigInt(digits - 1), 10n ** BigInt(digits));
      const result = { coefficient: sign * size, exponent };
      if (size % 10n !== 0n && bandOfSize() === band && asLong(result) === undefined && !isDouble(result))
        return result;
    }
  }
}
