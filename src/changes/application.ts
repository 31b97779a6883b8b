// How a change is to be applied, and the record of it that outlives a crash.

import type { ClientSession } from 'mongodb';
import type { Parts } from '../copies/parts.ts';
import { branchById } from '../history/branches.ts';
import { addChange, type ChangeRecord } from '../history/changes.ts';
import type { OnlineChange } from '../history/records/online-changes.ts';
import { type ClosingEntry, sessionId } from './record.ts';
import type { Collision, RemergeOptions } from './remerge.ts';

export interface Application {
  operation: number;
  actor: string;
  closing?: ClosingEntry[];
  plan?: number;
  undoes?: number;
  /** Have MongoDB apply the validators. */
  validate?: boolean;
  writersStopped?: boolean | undefined;
  /** The caller has shut the gate already. */
  gateShut?: boolean;
  /** The head whose documents it expects. */
  plannedAt?: number;
  /** For an undo: the LSN whose state it brings back. TTLs that were suspended there do not start. */
  restores?: number;
  /** Merges by field with a document that is no longer as the change expects. Without it, such a document is stale. */
  remerge?: RemergeOptions | undefined;
  /** Told of the documents that collide, which are then left as they are. Without it, they stop the change. */
  skip?: ((collisions: Collision[]) => void | Promise<void>) | undefined;
  /** In short transactions that hold nobody at a gate. It implies `remerge`. */
  online?: boolean | undefined;
  /** The paused online change that this one goes on from, and is then online too. */
  continues?: OnlineChange | undefined;
  /** Set where it goes to a followed source. `whole` puts all its documents in one batch, and `writer` stands for the user. */
  writeBack?: { whole: boolean; writer: string } | undefined;
}

export function recordChange(
  { journal }: Pick<Parts, 'journal'>,
  branch: number,
  how: Application,
  stage: ChangeRecord['stage'],
  session?: ClientSession,
) {
  const { operation, actor, closing = [], plan = null, undoes = null } = how;
  const [marks, startLsn] = [JSON.stringify(closing), branchById(journal, branch).head];
  return addChange(journal, {
    branch,
    operation,
    session: sessionId(session),
    actor,
    marks,
    plan,
    undoes,
    stage,
    startLsn,
  });
}
