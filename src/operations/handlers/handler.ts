import type { OperationTask } from '../../base/async/task.ts';
import { TildeError } from '../../base/errors.ts';
import type { Tilde } from '../../features/tilde.ts';
import type { Call } from '../table/define.ts';
import type { InputOf, OperationName, OutputOf } from '../table/index.ts';

export type Run = Call & OperationTask;

export type Handlers<Names extends OperationName> = {
  [Name in Names]: (tilde: Tilde, input: InputOf<Name>, run: Run) => OutputOf<Name> | Promise<OutputOf<Name>>;
};

export const instant = (timeMs: number): string => new Date(timeMs).toISOString();

/** A cursor holds whatever its list needs to resume. */
export const encodeCursor = (resume: unknown): string => Buffer.from(JSON.stringify(resume)).toString('base64url');

export function decodeCursor<Resume>(
  cursor: string | undefined,
  shape: { parse(value: unknown): Resume },
): Resume | undefined {
  try {
    return cursor === undefined ? undefined : shape.parse(JSON.parse(Buffer.from(cursor, 'base64url').toString()));
  } catch {
    throw new TildeError(
      'INVALID_ARGUMENT',
      'The cursor is not one that this operation gave.',
      "Pass the last page's `next` unchanged.",
    );
  }
}

/** Makes a page of rows. Fetch one more than the limit, which shows whether there is a next page. */
export function pageOf<Row>(
  rows: Row[],
  limit: number,
  resumeOf: (row: Row) => unknown,
): { rows: Row[]; next: string | null } {
  const last = rows.length > limit ? rows[limit - 1] : undefined;
  return { rows: rows.slice(0, limit), next: last === undefined ? null : encodeCursor(resumeOf(last)) };
}
