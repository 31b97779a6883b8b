import { TildeError } from '../../base/errors.ts';
import { checkAliasLength, checkName, parseReference } from '../../base/refs/reference.ts';
import type { Parts } from '../../copies/parts.ts';
import { reviewPastNames } from '../../copies/past.ts';
import { branchNamed } from '../../history/branches.ts';
import { checkWhole } from '../../history/documents/state.ts';
import { deletePin, findPin, insertPin, type Pin, pinNamed } from '../../history/pins.ts';
import { addInverse } from '../../history/records/operations.ts';
import { type Locator, locate } from './locate.ts';

export async function createPin(parts: Locator, ref: string, given: string, operation: number): Promise<Pin> {
  const { journal, history } = parts;
  const name = checkName('pin', given);
  const { branch, position } = await locate(parts, ref);
  checkAliasLength(`${branch.alias}:${name}`);
  checkWhole(history, position);
  return journal.transaction(() => {
    const isNew = !findPin(journal, branch, name);
    const pin = insertPin(journal, branch, name, position.lsn, history.now());
    if (isNew) addInverse(journal, operation, { kind: 'delete-pin', branch: branch.id, name, lsn: pin.lsn });
    return pin;
  });
}

export function removePin(parts: Parts, ref: string, operation: number): Pin {
  const { journal } = parts;
  const { at, ...names } = parseReference(ref);
  if (at.kind !== 'pin')
    throw new TildeError(
      'INVALID_REFERENCE',
      `${ref} does not name a pin.`,
      'Write it whole, as in shop~main:eval-v1.',
    );
  const branch = branchNamed(journal, names);
  const pin = pinNamed(journal, branch, at.name);
  journal.transaction(() => {
    deletePin(journal, pin);
    addInverse(journal, operation, { kind: 'create-pin', branch: branch.id, name: pin.name, lsn: pin.lsn });
  });
  reviewPastNames(parts, branch.project);
  return pin;
}
