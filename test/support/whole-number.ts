import { InvalidArgumentError } from 'commander';

/** Reads the value of a script's option. */
export function wholeNumber(text) {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Give a whole number above 0.');
  return Number(text);
}
