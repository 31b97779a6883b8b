import { TildeError } from '../../base/errors.ts';

/** A mistake that shows in the command line alone. It exits with 2, where a server's refusal exits with 1. */
export class UsageError extends TildeError {
  constructor(message: string, hint: string) {
    super('INVALID_ARGUMENT', message, hint);
  }
}

export const kebabCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
