import { MongoError, MongoNetworkError, MongoServerError, MongoServerSelectionError } from 'mongodb';
import { firstError, isDiskFull, TildeError, toTildeError } from '../base/errors.ts';

/** MongoDB's own error codes, as far as Tilde acts on them. */
export const Code = {
  userNotFound: 11,
  unauthorized: 13,
  authenticationFailed: 18,
  lockTimeout: 24,
  namespaceNotFound: 26,
  indexNotFound: 27,
  roleNotFound: 31,
  namespaceExists: 48,
  maxTimeExpired: 50,
  dollarPrefixedField: 52,
  invalidDbRef: 55,
  writeConcernFailed: 64,
  invalidOptions: 72,
  writeConflict: 112,
  commandNotSupported: 115,
  validationFailed: 121,
  majorityReadsNotReady: 134,
  cappedPositionLost: 136,
  notSupportedOnView: 167,
  queryPlanKilled: 175,
  snapshotTooOld: 239,
  snapshotUnavailable: 246,
  streamFatal: 280,
  streamHistoryLost: 286,
  mixedSchema: 408,
  rateLimited: 462,
  notAllowedOnAtlas: 8000,
  documentTooLarge: 10_334,
  duplicateKey: 11_000,
  interrupted: 11_601,
  unknownField: 40_415,
  roleExists: 51_002,
} as const;

/** MongoDB inserts a document with a field such as `$price`, but refuses it as a replacement. */
export const DOLLAR_FIELD_CODES = [Code.dollarPrefixedField, Code.invalidDbRef];

/** A replacement that changes a shard key gets one of these, unless it is alone and its filter has the old key. */
export const SHARD_KEY_CODES = [61, 66, Code.invalidOptions, 283, 31_025];

/** A scan ends with these when its collection is dropped or renamed, or when a capped one overtakes it. */
export const CUT_SCAN_CODES = [Code.queryPlanKilled, Code.cappedPositionLost];

/** A single event is too large for a change stream to deliver. */
export const TOO_LARGE_CODES = [Code.documentTooLarge, 7_182_500];

/** A change stream cannot go on from where it was. */
export const STREAM_LOST_CODES = [Code.streamHistoryLost, Code.streamFatal, Code.cappedPositionLost];

/** Atlas has one code for all that it refuses, where MongoDB itself would blame a privilege. */
export const REFUSAL_CODES = [Code.unauthorized, Code.notAllowedOnAtlas];

const ATLAS_HINT =
  'Free and Flex clusters allow 100 databases, 500 collections and 95 bytes in a namespace, and each working copy counts. Release branches, lower --max-copies, shorten the name, or use a dedicated cluster.';

/** The member is shutting down, is no longer primary, or cannot be reached. */
const TRANSIENT_CODES = new Set([6, 7, 89, 91, 133, 189, 262, 9001, 10_107, 11_600, 11_602, 13_435, 13_436]);

/** With no codes, any error that the server gave. */
export const isCode = (error: unknown, ...codes: number[]): error is MongoServerError =>
  error instanceof MongoServerError && (codes.length === 0 || codes.includes(Number(error.code)));

/** MongoDB cannot take the command now, and asks for it again later. */
export const isOverload = (error: unknown): error is MongoServerError =>
  isCode(error, Code.rateLimited, Code.majorityReadsNotReady) ||
  (isCode(error) && error.hasErrorLabel('SystemOverloadedError'));

/** Whether it also did nothing of it, so that even a write can be sent again. */
export const wasTurnedAway = (error: unknown): boolean =>
  isCode(error, Code.rateLimited, Code.majorityReadsNotReady) ||
  (isOverload(error) && error.hasErrorLabel('RetryableError'));

export const isTransient = (error: unknown): boolean =>
  isOverload(error) ||
  error instanceof MongoNetworkError ||
  error instanceof MongoServerSelectionError ||
  (error instanceof MongoServerError && TRANSIENT_CODES.has(Number(error.code))) ||
  (error instanceof TildeError && error.code === 'UPSTREAM_UNAVAILABLE');

/** MongoDB has said no, and would say so again. */
export const isRejection = (error: unknown): error is MongoServerError => isCode(error) && !isTransient(error);

/** It said so of what it was given, and not of the user's rights. */
export const isContentRejection = (error: unknown): error is MongoServerError =>
  isRejection(error) && !isCode(error, ...REFUSAL_CODES);

/** For a `catch`: turns the errors with these codes into undefined. */
export const ignoring =
  (...codes: number[]) =>
  (error: unknown): undefined => {
    if (!isCode(error, ...codes)) throw error;
  };

export function unavailable(why: string, cause?: unknown): TildeError {
  const hint = 'Try again once MongoDB is back. `tilde doctor` checks the connection.';
  return new TildeError('UPSTREAM_UNAVAILABLE', `MongoDB is unavailable: ${why}.`, hint, { cause });
}

/** Any failure, as users see it. */
export function explain(thrown: unknown): TildeError {
  const error = firstError(thrown);
  if (isDiskFull(error)) {
    // A store or a backup may be on another disk, and its error names the directory.
    const message = error instanceof TildeError ? error.message : "The state directory's disk is full.";
    return new TildeError('DISK_FULL', message, 'Make room. Tilde then goes on by itself.');
  }
  if (!(error instanceof MongoError)) return toTildeError(error);
  if (isTransient(error)) return unavailable(error.message, error);
  if (isCode(error, Code.unauthorized)) {
    const hint = "`tilde doctor` lists the privileges that Tilde's user lacks.";
    return new TildeError('FORBIDDEN', `MongoDB refused Tilde's own user: ${error.message}`, hint, { cause: error });
  }
  if (isCode(error, Code.notAllowedOnAtlas))
    return new TildeError('UPSTREAM_ERROR', `Atlas refused: ${error.message}`, ATLAS_HINT, { cause: error });
  return new TildeError('UPSTREAM_ERROR', `MongoDB answered: ${error.message}`, 'Run `tilde doctor`.', {
    cause: error,
  });
}
