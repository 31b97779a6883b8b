// Reads JSON and mongosh's literals into Extended JSON values. Acorn only cuts the text into tokens: nothing is
// evaluated. Documents become Maps, which keep integer-like names in their order, and integers past 2^53 bigints.
import { getLineInfo, type Token, type TokenType, tokenizer, tokTypes } from 'acorn';
import { TildeError } from '../errors.ts';
import { printable, quote } from '../quote.ts';
import { MAX_DEPTH, MAX_JSON_DEPTH } from './extended-json.ts';
import { constants, constructors } from './shell-constructors.ts';

/** Room for the largest document, at several characters to a byte. */
export const MAX_TEXT_CHARS = 64 * 1024 * 1024;

/** More than the largest document holds. Tiny values cost far more memory than their text. */
export const MAX_TEXT_VALUES = 3_000_000;

const TOO_LARGE_HINT = 'Send it in parts, or load it with mongoimport.';
const SYNTAX_HINT = 'Write JSON, or a value as mongosh prints it, such as {name: "Ada", born: ISODate("1815-12-10")}.';

/** The values in a text, one after another, with or without commas or semicolons between them. */
export function* readValues(text: string): Generator {
  if (text.length > MAX_TEXT_CHARS) {
    const message = `The text has ${text.length} characters, and the limit is ${MAX_TEXT_CHARS}.`;
    throw new TildeError('INVALID_DOCUMENT', message, TOO_LARGE_HINT);
  }
  const reader = new Reader(text);
  while (!reader.take(tokTypes.eof)) {
    yield reader.value(0);
    if (!reader.take(tokTypes.comma)) reader.take(tokTypes.semi);
  }
}

type ValueToken = Token & { value?: unknown };

class Reader {
  readonly #text: string;
  readonly #tokens: { getToken(): Token };
  #token: ValueToken;
  #values = 0;

  constructor(text: string) {
    this.#text = text;
    // A module is strict, so that 010 is refused rather than read as 8.
    this.#tokens = tokenizer(text, { ecmaVersion: 'latest', sourceType: 'module' });
    this.#token = this.#read();
  }

  take(type: TokenType): boolean {
    if (this.#token.type !== type) return false;
    this.#next();
    return true;
  }

  value(depth: number): unknown {
    const { type, value, start } = this.#token;
    if (depth > MAX_JSON_DEPTH) {
      throw this.#error(start, `it nests deeper than MongoDB's ${MAX_DEPTH} levels`, 'Flatten the document.');
    }
    if (++this.#values > MAX_TEXT_VALUES) {
      throw this.#error(start, `the text holds more than ${MAX_TEXT_VALUES} values`, TOO_LARGE_HINT);
    }
    switch (type) {
      case tokTypes.braceL:
        return this.#document(depth);
      case tokTypes.bracketL:
        this.#next();
        return this.#list(tokTypes.bracketR, () => this.value(depth + 1));
      case tokTypes.string:
      case tokTypes.backQuote:
        return this.#string();
      case tokTypes.num:
        return this.#number(false);
      case tokTypes.plusMin:
        this.#next();
        return this.#number(value === '-');
      case tokTypes.regexp: {
        this.#next();
        const { pattern, flags } = value as { pattern: string; flags: string };
        return { $regularExpression: { pattern, options: flags } };
      }
      case tokTypes._new:
        this.#next();
        return this.#named(depth);
      default:
        return this.#named(depth);
    }
  }

  #document(depth: number): Map<string, unknown> {
    const fields = new Map<string, unknown>();
    this.#next();
    this.#list(tokTypes.braceR, () => {
      const { type, value, start } = this.#token;
      if (type !== tokTypes.string && type !== tokTypes.num && !this.#isWord()) throw this.#expected('a field name');
      const name = type === tokTypes.num ? this.#source() : String(value);
      if (fields.has(name)) throw this.#error(start, `the field ${quote(name)} appears twice`, 'Remove one of them.');
      this.#next();
      if (!this.take(tokTypes.colon)) throw this.#expected('":"', 'Put quotes around a name that is not a plain word.');
      fields.set(name, this.value(depth + 1));
    });
    return fields;
  }

  #list<T>(close: TokenType, item: () => T): T[] {
    const items: T[] = [];
    while (!this.take(close)) {
      items.push(item());
      if (!this.take(tokTypes.comma) && this.#token.type !== close) throw this.#expected(`"," or "${close.label}"`);
    }
    return items;
  }

  /** mongosh prints a long string as pieces joined by `+`, and one that holds both kinds of quote in backticks. */
  #string(): string {
    let text = '';
    for (;;) {
      const backticks = this.take(tokTypes.backQuote);
      if (this.#token.type !== (backticks ? tokTypes.template : tokTypes.string)) throw this.#expected('a string');
      text += String(this.#next().value);
      if (backticks && !this.take(tokTypes.backQuote)) throw this.#expected('a closing backtick');
      if (this.#source() !== '+') return text;
      this.#next();
    }
  }

  #number(negative: boolean): unknown {
    const source = this.#source().replaceAll('_', '');
    if (this.#token.type !== tokTypes.num && source !== 'Infinity') throw this.#expected('a number');
    const { value, start } = this.#next();
    const sign = negative ? '-' : '';
    if (!/^(?:\d+|0[box].+)n?$/i.test(source)) return { $numberDouble: sign + source };
    if (source.length > 400) throw this.#error(start, 'the number is too large', 'Store it as a string.');
    if (Number.isSafeInteger(value)) return negative ? -Number(value) : value;
    const integer = BigInt(source.replace(/n$/, ''));
    return negative ? -integer : integer;
  }

  #named(depth: number): unknown {
    const { start } = this.#token;
    let name = this.#word();
    if (this.take(tokTypes.dot)) name += `.${this.#word()}`;
    if (!this.take(tokTypes.parenL)) {
      if (constants.has(name)) return constants.get(name);
      const hint = name === 'undefined' ? 'Write null, or leave the field out.' : 'Put quotes around text.';
      throw this.#error(start, `${quote(name)} is not a value`, hint);
    }
    const constructor = constructors.get(name);
    if (!constructor) {
      const hint = 'Code is never run here. Use a type such as ObjectId, ISODate, Long, Decimal128 or UUID.';
      throw this.#error(start, `${quote(name)} is not a BSON type`, hint);
    }
    const args = this.#list(tokTypes.parenR, () => this.value(depth + 1));
    const value = args.length <= constructor.maxArguments ? constructor.build(...args) : undefined;
    if (value !== undefined) return value;
    throw this.#error(start, `${name} cannot take these arguments`, `Write it as ${name}(${constructor.example}).`);
  }

  #word(): string {
    if (!this.#isWord()) throw this.#expected('a value');
    return String(this.#next().value);
  }

  #isWord(): boolean {
    return this.#token.type === tokTypes.name || this.#token.type.keyword !== undefined;
  }

  #source(): string {
    return this.#text.slice(this.#token.start, this.#token.end);
  }

  #next(): ValueToken {
    const token = this.#token;
    this.#token = this.#read();
    return token;
  }

  #read(): ValueToken {
    try {
      return this.#tokens.getToken();
    } catch (error) {
      if (!(error instanceof SyntaxError && 'pos' in error)) throw error;
      const what = printable(error.message.replace(/ \(\d+:\d+\)$/, ''), 120);
      const hint = /[“”‘’]/.test(what) ? 'Replace the curly quotes with straight ones.' : SYNTAX_HINT;
      throw this.#error(Number(error.pos), what.charAt(0).toLowerCase() + what.slice(1), hint);
    }
  }

  #expected(what: string, hint = SYNTAX_HINT): TildeError {
    const found = this.#token.type === tokTypes.eof ? 'the end of the text' : quote(this.#source());
    return this.#error(this.#token.start, `expected ${what}, but found ${found}`, hint);
  }

  #error(offset: number, what: string, hint: string): TildeError {
    const { line, column } = getLineInfo(this.#text, offset);
    return new TildeError('INVALID_DOCUMENT', `At line ${line}, column ${column + 1}: ${what}.`, hint);
  }
}
