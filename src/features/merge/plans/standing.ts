// What has happened to a plan's two branches since its preview.

import { TildeError } from '../../../base/errors.ts';
import { NOTHING_APPLIED } from '../../../changes/stale.ts';
import { type Branch, findBranch } from '../../../history/branches.ts';
import type { History } from '../../../history/history.ts';
import type { Journal } from '../../../history/journal/journal.ts';
import { holderOf } from '../../../history/lineage.ts';
import { headOf } from '../../../history/positions.ts';
import type { Plan } from '../../../history/records/plans.ts';
import { askedOf } from './part-names.ts';
import { checkedPast } from './record.ts';

type Since = 'unchanged' | 'written' | 'deleted';

/** A newer branch of that name is another one. */
function branchIn(journal: Journal, { project, createdAt }: Plan, alias: string): Branch | undefined {
  const branch = findBranch(journal, project, alias.slice(alias.indexOf('~') + 1));
  return branch && branch.createdAt <= createdAt ? branch : undefined;
}

/** A plan that ends at a position of its own choosing misses nothing by later writes. */
export function sourceSince(journal: Journal, plan: Plan): Since {
  const source = branchIn(journal, plan, plan.sourceAlias);
  if (!source) return 'deleted';
  const isCut = (askedOf(plan)?.to ?? null) !== null;
  return isCut || holderOf(journal, headOf(source)).lsn <= plan.sourceLsn ? 'unchanged' : 'written';
}

export function targetSince(journal: Journal, plan: Plan): Since {
  const target = branchIn(journal, plan, plan.targetAlias);
  if (!target) return 'deleted';
  return target.head === plan.targetLsn ? 'unchanged' : 'written';
}

/** Why an open plan would be found stale, as far as that can be told without reading documents. */
export function foreseenStale(history: History, plan: Plan): string | undefined {
  const target = branchIn(history.journal, plan, plan.targetAlias);
  if (!target) return `${plan.targetAlias} has been deleted.`;
  if (target.head === plan.targetLsn) return undefined;
  try {
    checkedPast(history, plan, headOf(target));
  } catch (error) {
    if (!(error instanceof TildeError)) throw error;
    if (error.code === 'STALE') return reasonIn(error);
  }
  return undefined;
}

/** A refusal's message as a plan keeps it. It names no document, so that an erasure leaves nothing there. */
export const reasonIn = ({ message }: TildeError): string =>
  message.replace(NOTHING_APPLIED, '').replace(/^Document .* of /s, 'A document of ');
