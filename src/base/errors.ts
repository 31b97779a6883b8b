/** Every error code that users can meet, with its HTTP status. Codes are stable: scripts match on them. */
export const errorStatus = {
  INVALID_ARGUMENT: 400,
  INVALID_REFERENCE: 400,
  INVALID_DOCUMENT: 400,
  CONFIRMATION_REQUIRED: 400,
  UNAUTHORIZED: 401,
  FORBIDDEN: 403,
  NOT_FOUND: 404,
  ALREADY_EXISTS: 409,
  IN_USE: 409,
  PROTECTED: 409,
  READ_ONLY: 409,
  CONFLICT: 409,
  STALE: 409,
  WRITE_REJECTED: 409,
  POSITION_INVALID: 409,
  NOT_OWNER: 409,
  UNSUPPORTED: 409,
  AGED_OUT: 410,
  HISTORY_GAP: 410,
  HISTORY_RECLAIMED: 410,
  LIMIT_EXCEEDED: 413,
  CANCELLED: 499,
  CHECK_FAILED: 500,
  CORRUPT: 500,
  DISK_FULL: 507,
  UPSTREAM_ERROR: 502,
  INTERNAL: 500,
  STATE_DIR_LOCKED: 500,
  JOURNAL_TOO_NEW: 500,
  WRONG_DEPLOYMENT: 500,
  STARTUP_FAILED: 500,
  SERVER_UNREACHABLE: 503,
  NO_LEADER: 503,
  UPSTREAM_UNAVAILABLE: 503,
  STORE_UNAVAILABLE: 503,
  SOURCE_UNAVAILABLE: 503,
  TIMEOUT: 504,
} as const;

export type ErrorCode = keyof typeof errorStatus;

/** The shape of an error in JSON, in the operation journal and between threads. */
export interface ErrorBody {
  code: ErrorCode;
  message: string;
  hint: string;
}

/** A failure with a stable code. `message` names the cause and `hint` the next step. */
export class TildeError extends Error {
  readonly code: ErrorCode;
  readonly hint: string;

  constructor(code: ErrorCode, message: string, hint: string, options?: ErrorOptions) {
    super(redact(message), options);
    this.name = 'TildeError';
    this.code = code;
    this.hint = redact(hint);
  }

  toJSON(): ErrorBody {
    return { code: this.code, message: this.message, hint: this.hint };
  }
}

/** A clean-up that fails too hides the error that led to it, which is the one to tell. */
export const firstError = (error: unknown): unknown =>
  error instanceof Error && 'suppressed' in error ? firstError(error.suppressed) : error;

export function toTildeError(thrown: unknown): TildeError {
  const error = firstError(thrown);
  if (error instanceof TildeError) return error;
  if (error instanceof Error && error.name === 'AbortError') {
    return new TildeError('CANCELLED', 'The operation was cancelled.', 'Run it again.', { cause: error });
  }
  const message = error instanceof Error ? error.message : String(error);
  return new TildeError('INTERNAL', message, "See the server's log for details.", { cause: error });
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is TildeError {
  return error instanceof TildeError && codes.includes(error.code);
}

/** SQLite has a code of its own for the index of its log that cannot grow. */
export const isDiskFull = (error: unknown): boolean =>
  error instanceof Error &&
  (/^(SQLITE_FULL|SQLITE_IOERR_SHMSIZE|ENOSPC)$/.test(String((error as { code?: unknown }).code)) ||
    isDiskFull(error.cause));

/**
 * Removes named tokens, and the credentials of any URI, from a text. Greedy up to the last `@`, since people leave it
 * unescaped. The driver also takes a password with spaces, so a MongoDB URI ends at one only once it has shown a port.
 */
export function redact(text: string): string {
  return text
    .replace(/tilde_tk_[\da-f]{64}/g, '***')
    .replace(/(mongodb(?:\+srv)?:\/\/)[^\s/:@]*:(?!\d+[/,?])[^\n]{0,256}@/g, '$1***@')
    .replace(/(:\/\/)\S*@/g, '$1***@')
    .replace(/([?&;](?:\w*password|authMechanismProperties)=)[^&;\s]*/gi, '$1***');
}
