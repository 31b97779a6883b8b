// The two ways in which a request is not forwarded: it is refused, or it waits and is then looked at afresh.
import { Double, serialize } from 'bson';
import { hasCode, toTildeError } from '../src/base/errors.ts';
import { quote } from '../src/base/quote.ts';

/** MongoDB's own codes, since drivers act on them. */
export const CODES = {
  HostUnreachable: 6,
  FailedToParse: 9,
  Unauthorized: 13,
  Overflow: 15,
  AuthenticationFailed: 18,
  NamespaceNotFound: 26,
  CursorNotFound: 43,
  MaxTimeMSExpired: 50,
  WriteConcernFailed: 64,
  InvalidNamespace: 73,
  OperationFailed: 96,
  // Not IllegalOperation: on a write, the Node driver replaces its message with advice on retryable writes.
  CommandNotSupported: 115,
  TransactionTooOld: 225,
  SnapshotTooOld: 239,
  NoSuchTransaction: 251,
  TooManyLogicalSessions: 261,
  ExceededTimeLimit: 262,
  ChangeStreamHistoryLost: 286,
  UnsupportedOpQueryCommand: 352,
  ReauthenticationRequired: 391,
  BSONObjectTooLarge: 10334,
  InterruptedAtShutdown: 11600,
} as const;

type CodeName = keyof typeof CODES;

/** With this label, a driver gives its transaction up. */
export const TRANSIENT = 'TransientTransactionError';

export class Refusal extends Error {
  readonly codeName: CodeName;

  constructor(codeName: CodeName, message: string) {
    super(message);
    this.codeName = codeName;
  }

  /** `retryLabel` is what tells a driver that it may repeat this request. */
  label(retryLabel: string | undefined): string | undefined {
    if (this.codeName === 'NoSuchTransaction') return TRANSIENT;
    const passing = ['HostUnreachable', 'InterruptedAtShutdown', 'ExceededTimeLimit'].includes(this.codeName);
    return passing ? retryLabel : undefined;
  }

  toBson(retryLabel: string | undefined): Uint8Array {
    const { codeName } = this;
    const label = this.label(retryLabel);
    const errmsg = codeName === 'AuthenticationFailed' ? this.message : `tilde: ${this.message}`;
    const reply = { ok: new Double(0), errmsg, code: CODES[codeName], codeName };
    return serialize(label ? { ...reply, errorLabels: [label] } : reply);
  }
}

/** What the rest of Tilde rejected with, as a client gets it. */
export function refusalOf(error: unknown, codeName: CodeName): Refusal {
  if (error instanceof Refusal) return error;
  const { code, message, hint } = toTildeError(error);
  if (code === 'NO_LEADER') return new Refusal('ExceededTimeLimit', `${message} ${hint}`);
  return new Refusal(code === 'UPSTREAM_UNAVAILABLE' ? 'HostUnreachable' : codeName, `${message} ${hint}`);
}

/** Applications take NamespaceNotFound for an empty database, so only a name that stands for nothing gets it. */
export function checkoutRefusal(error: unknown): Refusal {
  const namesNothing = hasCode(error, 'NOT_FOUND', 'INVALID_REFERENCE', 'POSITION_INVALID');
  return refusalOf(error, namesNothing ? 'NamespaceNotFound' : 'OperationFailed');
}

/** The same words whether or not the name exists. */
export const unauthorized = (name: string): Refusal =>
  new Refusal('Unauthorized', `Not authorized on ${quote(name)}. Log in as a user who has a role for it.`);

/** The same words as MongoDB has for a wrong password, which would otherwise be told from a right one. */
export const loginFailed = (): Refusal => new Refusal('AuthenticationFailed', 'Authentication failed.');

/** On this code alone drivers replace their whole pool, so the retry does not meet another dead connection. */
export const upstreamLost = (): Refusal =>
  new Refusal('InterruptedAtShutdown', 'The connection to MongoDB was interrupted. Try again.');

/** As `upstreamLost`, for a write that would be made twice if its application sent it again. */
export const outcomeUnknown = (): Refusal =>
  new Refusal(
    'InterruptedAtShutdown',
    'The connection to MongoDB was interrupted, so the write may have been made in whole, in part or not at all. Read the data to find out.',
  );

export const cursorGone = (): Refusal =>
  new Refusal('CursorNotFound', 'The cursor was closed, or its branch has changed since. Run the query again.');

export class Wait extends Error {
  readonly reason: 'gate' | 'lease' | 'checkout' | 'barrier' | 'primary' | 'secondary' | 'roles' | 'shutdown';
  /** If it rejects, the request is refused. */
  readonly until: Promise<unknown>;

  constructor(reason: Wait['reason'], until: Promise<unknown>) {
    super(reason);
    this.reason = reason;
    this.until = until;
  }
}
