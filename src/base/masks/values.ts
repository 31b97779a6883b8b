// Masks one value that is no document and no array, within its type.
import { type Decimal, decimalValue, exactDecimal, readDecimal } from '../bson/decimal.ts';
import { type Element, OLD_BINARY_SUBTYPE, Type } from '../bson/raw.ts';
import { FAKES, type Fake, Fakes, type Words } from './fakes.ts';
import { jitterDate, jitterNumber } from './jitter.ts';
import { Letters } from './letters.ts';
import { Numbers, nearestDouble, withoutZeros } from './numbers.ts';
import type { Output } from './output.ts';
import { Permutations } from './permutations.ts';
import { type Prf, Purpose } from './prf.ts';
import { Reserved } from './reserved.ts';
import type { Jitter, Rule } from './rules.ts';

/** A date stays in its span of about 70 years. One of them starts with 1970. */
const ERA_MS = 2 ** 41;
const DECIMAL_LIMIT = 10n ** 34n;

const [UUID_SUBTYPE, ENCRYPTED_SUBTYPE, COLUMN_SUBTYPE, VECTOR_SUBTYPE] = [4, 6, 7, 9];
/** The bytes at the start of a binary value that say how to read the rest. */
const HEADER_BYTES: Record<number, number> = { [OLD_BINARY_SUBTYPE]: 4, [ENCRYPTED_SUBTYPE]: 1, [VECTOR_SUBTYPE]: 2 };
/** A UUID keeps its version and its variant. */
const uuidRadix = (index: number) => (index === 6 ? 16 : index === 8 ? 64 : 256);

const isFake = new Set<string>(FAKES);

/** With as many places as the real value had, where they fit. */
function decimalLike(result: Decimal, real: Decimal): Buffer | undefined {
  let { coefficient, exponent } = withoutZeros(result);
  const fits = (each: bigint) => each < DECIMAL_LIMIT && each > -DECIMAL_LIMIT;
  for (; !fits(coefficient); exponent++) coefficient /= 10n;
  for (; exponent > real.exponent && fits(coefficient * 10n); exponent--) coefficient *= 10n;
  return decimalValue({ coefficient, exponent });
}

export class Values {
  readonly #prf: Prf;
  readonly #permutations: Permutations;
  readonly #numbers: Numbers;
  readonly #reserved: Reserved;
  readonly #letters: Letters;
  readonly #fakes: Fakes;

  constructor(prf: Prf, words: Words) {
    this.#prf = prf;
    this.#permutations = new Permutations(prf);
    this.#numbers = new Numbers(this.#permutations);
    this.#reserved = new Reserved(this.#permutations);
    this.#letters = new Letters(this.#permutations, this.#reserved);
    this.#fakes = new Fakes(prf, words);
  }

  /** Writes a whole string value, from the one at `at`. */
  string(out: Output, rule: Rule, source: Buffer, at: number): void {
    const start = at + 4;
    const end = start + source.readInt32LE(at) - 1;
    const length = out.reserve(4);
    if (isFake.has(rule.kind) && !this.#reserved.find(source, start, end))
      this.#fakes.write(out, rule.kind as Fake, source, start, end);
    else this.#letters.text(out, source, start, end);
    out.endString(length);
  }

  double(rule: Rule, value: number): number {
    const jitters = rule.kind === 'jitter' && rule.unit !== 'ms';
    return jitters ? jitterNumber(this.#prf, value, rule) : this.#numbers.double(value);
  }

  /** A rule that is not meant for this type scrambles. */
  write(out: Output, rule: Rule, source: Buffer, { type, value, end }: Element): void {
    if (type === Type.string || type === Type.symbol || type === Type.code)
      return this.string(out, rule, source, value);
    if (type === Type.regex) return this.#regex(out, source, value, end);
    if (type === Type.dbPointer) {
      this.string(out, rule, source, value);
      return this.write(out, rule, source, { type: Type.objectId, start: 0, value: end - 12, end });
    }
    const at = out.copy(source, value, end);
    const { bytes } = out;
    const jitter = rule.kind === 'jitter' && (rule.unit === 'ms') === (type === Type.date) ? rule : undefined;
    switch (type) {
      case Type.int32:
        bytes.writeInt32LE(this.double(rule, bytes.readInt32LE(at)), at);
        return;
      case Type.double:
        bytes.writeDoubleLE(this.double(rule, bytes.readDoubleLE(at)), at);
        return;
      case Type.int64: {
        const long = bytes.readBigInt64LE(at);
        bytes.writeBigInt64LE(jitter ? this.#jitterLong(long, jitter) : this.#numbers.long(long), at);
        return;
      }
      case Type.decimal128:
        return this.#decimal(bytes, at, jitter);
      case Type.date:
        return this.#date(bytes, at, jitter);
      case Type.binary:
        return this.#binary(bytes, at, out.length);
      case Type.timestamp:
        // MongoDB would replace an empty one.
        if (bytes.readBigInt64LE(at) === 0n) return;
        do this.#letters.bytes(bytes, at, at + 8);
        while (bytes.readBigInt64LE(at) === 0n);
        return;
      case Type.objectId:
        if (rule.kind !== 'hide') this.#letters.bytes(bytes, at, at + 12);
    }
  }

  #jitterLong(long: bigint, jitter: Jitter): bigint {
    // The largest longs round up to a double that no long holds.
    return BigInt(jitterNumber(this.#prf, Math.min(Number(long), 2 ** 63 - 1024), jitter));
  }

  #decimal(bytes: Buffer, at: number, jitter: Jitter | undefined): void {
    const real = readDecimal(bytes, at);
    if (typeof real === 'number') return;
    const double = jitter ? jitterNumber(this.#prf, nearestDouble(real), jitter) : Number.NaN;
    let result = Number.isFinite(double) ? exactDecimal(double) : this.#numbers.decimal(real);
    if (Number.isFinite(double) && !Number.isInteger(double * 1024)) {
      const [digits = '', power] = double.toExponential().replace('.', '').split('e');
      result = { coefficient: BigInt(digits), exponent: Number(power) - digits.replace('-', '').length + 1 };
    }
    (decimalLike(result, real) ?? decimalValue({ coefficient: 0n, exponent: 0 })!).copy(bytes, at);
  }

  #date(bytes: Buffer, at: number, jitter: Jitter | undefined): void {
    const high = bytes.readInt32LE(at + 4);
    const low = bytes.readUInt32LE(at);
    if (jitter) {
      bytes.writeBigInt64LE(BigInt(jitterDate(this.#prf, high * 2 ** 32 + low, jitter)), at);
      return;
    }
    const highBits = ERA_MS / 2 ** 32 - 1;
    const moved = this.#permutations.inRange((high & highBits) * 2 ** 32 + low, 0, ERA_MS);
    bytes.writeUInt32LE(moved >>> 0, at);
    bytes.writeInt32LE((high & ~highBits) | Math.floor(moved / 2 ** 32), at + 4);
  }

  #binary(bytes: Buffer, at: number, end: number): void {
    const subtype = bytes[at + 4]!;
    const start = Math.min(at + 5 + (HEADER_BYTES[subtype] ?? 0), end);
    // MongoDB refuses a column that it cannot read.
    if (subtype === COLUMN_SUBTYPE) bytes[at + 4] = 0;
    this.#letters.bytes(bytes, start, end, subtype === UUID_SUBTYPE ? uuidRadix : undefined);
  }

  /** A scrambled pattern might not compile, so it becomes a hash. The flags stay. */
  #regex(out: Output, source: Buffer, start: number, end: number): void {
    const patternEnd = source.indexOf(0, start);
    for (const word of this.#prf.ofBytes(Purpose.opaque, source, start, patternEnd))
      out.ascii((word >>> 0).toString(16).padStart(8, '0'));
    out.copy(source, patternEnd, end);
  }
}
