import { z } from 'zod';
import { branchOf, locate, projectOf } from '../../features/branches/locate.ts';
import { createPin, removePin } from '../../features/branches/pins.ts';
import { reset } from '../../features/branches/reset.ts';
import { writeDocuments } from '../../features/branches/write.ts';
import type { Tilde } from '../../features/tilde.ts';
import { type Addressed, uriOf } from '../../features/uri.ts';
import { branchById } from '../../history/branches.ts';
import { type Snapshot, snapshotsBefore, takeSnapshot } from '../../history/documents/snapshots.ts';
import { checkWhole } from '../../history/documents/state.ts';
import { type Pin, pinsAfter } from '../../history/pins.ts';
import { referenceTo } from '../../history/positions.ts';
import { decodeCursor, type Handlers, instant, pageOf } from './handler.ts';

function describePin(tilde: Addressed & Pick<Tilde, 'journal'>, { branch, name, lsn, createdAt }: Pin) {
  const ref = `${branchById(tilde.journal, branch).alias}:${name}`;
  return { name, ref, uri: uriOf(tilde, ref), lsn, createdAt: instant(createdAt) };
}

function describeSnapshot(
  { history }: Pick<Tilde, 'history'>,
  { branch, lsn, documents, bytes, writtenBytes, createdAt }: Snapshot,
) {
  return {
    ref: referenceTo(history, { branch, lsn }),
    lsn,
    documents,
    bytes,
    writtenBytes,
    createdAt: instant(createdAt),
  };
}

export const historyHandlers: Handlers<
  'write' | 'reset' | `pin.${'create' | 'list' | 'delete'}` | `snapshot.${'create' | 'list'}`
> = {
  async write(tilde, input, run) {
    const branch = branchOf(tilde, input.alias);
    return { alias: branch.alias, ...(await writeDocuments(tilde, branch, input, run)), operation: run.operation };
  },

  reset,

  'pin.create': async (tilde, { ref, name }, { operation }) =>
    describePin(tilde, await createPin(tilde, ref, name, operation)),

  'pin.list'(tilde, { project, limit, cursor }) {
    const { journal } = tilde;
    const found = pinsAfter(journal, projectOf(tilde, project).id, decodeCursor(cursor, z.int()) ?? 0, limit + 1);
    const { rows, next } = pageOf(found, limit, ({ id }) => id);
    return { pins: rows.map((pin) => describePin(tilde, pin)), next };
  },

  'pin.delete': (tilde, { ref }, { operation }) => describePin(tilde, removePin(tilde, ref, operation)),

  async 'snapshot.create'(tilde, { ref }, run) {
    const { position } = await locate(tilde, ref);
    checkWhole(tilde.history, position);
    const snapshot = await takeSnapshot(tilde.history, position, run);
    return { ...describeSnapshot(tilde, snapshot), created: snapshot.created };
  },

  'snapshot.list'(tilde, { alias, limit, cursor }) {
    const { id } = branchOf(tilde, alias);
    const before = decodeCursor(cursor, z.int()) ?? Number.MAX_SAFE_INTEGER;
    const found = snapshotsBefore(tilde.journal, id, before, limit + 1);
    const { rows, next } = pageOf(found, limit, ({ lsn }) => lsn);
    return { snapshots: rows.map((snapshot) => describeSnapshot(tilde, snapshot)), next };
  },
};
