export const MAX_INPUT_BYTES = 16_384;
const EDGE_NUMBERS = [0, 1, 4, 5, 16, 255, 65_536, 48_000_001, 2 ** 31 - 1, -1, -5, -(2 ** 31)];
const EDGE_TEXTS = [
  '-0',
  '1e999',
  '9007199254740993',
  '9223372036854775808',
  '9'.repeat(400),
  '\\u0000',
  '\\ud800',
  'İ',
  '\u2028',
  '__proto__',
  '[',
  '{a:',
  '(',
];
const isWordByte = (byte) => byte >= 0x24 && /[\w$~]/.test(String.fromCharCode(byte));

/** Replaces a range, and corrects each number before it that looks like the length of something around it. */
function splice(input, start, end, bytes) {
  const output = Buffer.concat([input.subarray(0, start), bytes, input.subarray(end)]);
  for (let at = 0; at + 4 <= start; at++) {
    const length = input.readInt32LE(at);
    // A string's length leaves itself out.
    const isString = end < at + 4 + length && input.indexOf(0, at + 4) === at + 3 + length;
    if (length <= 0 || at + length > input.length || (at + length <= end && !isString)) continue;
    output.writeInt32LE(length + output.length - input.length, at);
    at += 3;
  }
  return output;
}

/** `corpus` may grow meanwhile. */
export function mutator(seed, corpus, words) {
  let state = Math.imul(seed, 0x9e3779b1) | 1;
  function below(limit) {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) % Math.max(limit, 1);
  }
  const pick = (items) => items[below(items.length)];
  const anyWord = () => Buffer.from(pick(below(5) ? words : EDGE_TEXTS));

  /** Half the time it starts and ends after a zero byte, as many BSON elements do. */
  function rangeIn(input) {
    const start = below(input.length);
    const end = Math.min(start + below(2 << below(7)), input.length);
    const aligned = [start, end].map((at) => input.indexOf(0, at) + 1 || at);
    return below(2) ? [start, end] : aligned;
  }
  function borrowed() {
    const other = pick(corpus);
    return other.subarray(...rangeIn(other));
  }
  function overwrite(input, bytes) {
    const output = Buffer.from(input);
    output.set(bytes.subarray(0, input.length), below(input.length - bytes.length + 1));
    return output;
  }
  function insert(input, bytes) {
    const [at] = rangeIn(input);
    return splice(input, at, at, bytes);
  }
  function replaceWord(input) {
    let start = below(input.length);
    let end = start;
    while (isWordByte(input[start - 1])) start--;
    while (isWordByte(input[end])) end++;
    return splice(input, start, end, anyWord());
  }
  const mutations = [
    (input) => overwrite(input, Buffer.of(below(256))),
    (input) => overwrite(input, Buffer.of(below(20))),
    (input) => overwrite(input, Buffer.of(0x20 + below(0x5f))),
    (input) => overwrite(input, Buffer.from(Int32Array.of(below(2) ? pick(EDGE_NUMBERS) : below(input.length)).buffer)),
    (input) => splice(input, ...rangeIn(input), Buffer.alloc(0)),
    (input) => splice(input, ...rangeIn(input), borrowed()),
    (input) => insert(input, borrowed()),
    (input) => insert(input, anyWord()),
    (input) => insert(input, Buffer.concat(Array(2 << below(below(12))).fill(below(2) ? anyWord() : borrowed()))),
    replaceWord,
    replaceWord,
    replaceWord,
  ];
  return () => {
    // Of two, the shorter: it runs faster, and more of its bytes matter.
    let [input] = [pick(corpus), pick(corpus)].sort((a, b) => a.length - b.length);
    for (let left = 1 << below(3); left > 0; left--) input = pick(mutations)(input).subarray(0, MAX_INPUT_BYTES);
    return input;
  };
}
