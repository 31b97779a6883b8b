// Holds a call to its role's column in the table of permissions.
import { hasCode, TildeError } from '../base/errors.ts';
import { parseReference } from '../base/refs/reference.ts';
import { branchNamed } from '../history/branches.ts';
import type { Journal } from '../history/journal/journal.ts';
import { inverseOf, operationById } from '../history/operations.ts';
import { permissions, type Rule, type ServerScope } from './permissions.ts';
import type { Role } from './table/define.ts';
import type { OperationName } from './table/index.ts';

type Input = Record<string, unknown>;

export const TOKEN_FIELD_HINT = "Add the field `token`. It is in the state directory's file `token`, or TILDE_TOKEN.";

const isWithin: Record<ServerScope, (input: Input, journal: Journal) => boolean> = {
  anything: () => true,
  dryRun: ({ dryRun }) => dryRun === true,
  sandbox: ({ alias, ref }, journal) => branchNamed(journal, parseReference(String(alias ?? ref))).sandbox === 1,
  keepingPins: ({ id }, journal) =>
    inverseOf(operationById(journal, Number(id))).every(({ kind }) => kind !== 'delete-pin'),
};

function allows(journal: Journal, rule: Rule<ServerScope>, input: Input): boolean {
  if ('because' in rule || rule.without.some((argument) => input[argument] !== undefined)) return false;
  try {
    return isWithin[rule.on](input, journal);
  } catch (error) {
    // There is nothing to protect, and the operation knows best what to say about that.
    if (hasCode(error, 'NOT_FOUND')) return true;
    throw error;
  }
}

export function authorize(journal: Journal, role: Role, name: OperationName, input: Input): void {
  if (!allows(journal, permissions[name][role], input))
    throw new TildeError('UNAUTHORIZED', `This ${name} needs the admin token.`, TOKEN_FIELD_HINT);
}
