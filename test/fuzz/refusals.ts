import { type ErrorCode, hasCode } from '../../src/base/errors.ts';

/** The result of `work`, or undefined if it throws one of these classes or codes. */
export function unlessRefused(clean: (ErrorCode | (new (...parameters: any[]) => unknown))[], work) {
  try {
    return work();
  } catch (error) {
    if (!clean.some((kind) => (typeof kind === 'string' ? hasCode(error, kind) : error instanceof kind))) throw error;
  }
}
