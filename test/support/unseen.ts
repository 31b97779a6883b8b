import { Journal } from '../../src/history/journal/journal.ts';
import { readCheckpoint, saveCheckpoint } from '../../src/upstream/checkpoint.ts';

/** Runs a write while Tilde is down, and moves capture's place in the stream past it. `edit` may change the journal too. */
export const writeUnseen = (tilde, db, command, edit = (_journal) => {}) =>
  tilde.restart(async () => {
    const { operationTime } = await db.command(command);
    const journal = new Journal(`${tilde.stateDir}/journal.db`);
    saveCheckpoint(journal, { ...readCheckpoint(journal), start: operationTime.toBigInt() + 1n });
    edit(journal);
    journal.close();
  });
