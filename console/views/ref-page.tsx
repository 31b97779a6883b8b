// The frame around the views of a branch, or of a position on it.

import type { ComponentType, ReactNode } from 'react';
import { projectIn } from '../../src/base/refs/project.ts';
import { type Address, addressOf, aliasOf } from '../address.ts';
import { HEAD_POLL_MS, useRead } from '../api/queries.ts';
import type { BranchStatus } from '../api/types.ts';
import { CopyUri } from '../ui/copy.tsx';
import { useDialog } from '../ui/dialog.tsx';
import { Badge, Page, RefLink } from '../ui/page.tsx';
import { Loaded, Notice } from '../ui/states.tsx';
import { BranchNotices } from './branch-notices.tsx';
import { BranchBadges } from './branches.tsx';
import { PreviewMerge } from './plans.tsx';
import { EraseButton } from './repair/erase.tsx';
import { RepairButton, type Repairs, useRepairs } from './repair/repairs.tsx';
import { Lag } from './sources/sources.tsx';

export interface RefProps {
  reference: string;
  status: BranchStatus;
  /** Changes whenever what the reference names does. */
  version: string;
  parameters: Address['parameters'];
  /** For the start of the view's toolbar. */
  tabs: ReactNode;
  repairs: Repairs;
}

const TABS = [
  ['timeline', 'Timeline'],
  ['commands', 'Commands'],
  ['diff', 'Changes'],
  ['document', 'Document'],
  ['blame', 'Blame'],
  ['query', 'Query'],
] as const;

export function useBranch(reference: string | null, pollMs?: number) {
  const query = useRead('status', reference === null ? undefined : { alias: aliasOf(reference) }, pollMs);
  const status = query.data as BranchStatus | undefined;
  const head = reference?.includes(':') ? '' : status?.head;
  return { query, status, version: `${status?.createdAt} ${status?.floor} ${head}` };
}

interface RefPageProps extends Pick<Address, 'view' | 'parameters'> {
  reference: string;
  Body: ComponentType<RefProps>;
}

export function RefPage({ view, reference, parameters, Body }: RefPageProps) {
  const { query, status, version } = useBranch(reference, HEAD_POLL_MS);
  const position = reference.slice(aliasOf(reference).length);
  const located = useRead('locate', position ? { ref: reference, pastTransaction: true } : undefined);
  const lsn = located.data?.lsn;
  const isInside = lsn !== undefined && lsn > Number(position.slice(1));
  const shown = isInside ? `${aliasOf(reference)}:${lsn}` : reference;
  const [dialog, open] = useDialog();
  const repairs = useRepairs(status, !!position, open);
  const { collection, id, command, user, app, actor, since, until } = parameters;
  // A document's history and its blame are two views of one document.
  const kept = (target: string) => (id && /^(?:document|blame)$/.test(target) ? { collection, id } : {});
  const tabs = (
    <nav className="tabs" aria-label="Branch">
      {TABS.map(([target, label]) => (
        <a
          key={target}
          href={addressOf(target, reference, kept(target))}
          aria-current={view === target ? 'page' : undefined}
        >
          {label}
        </a>
      ))}
    </nav>
  );
  const body = status && <Body reference={shown} {...{ status, version, parameters, tabs, repairs }} />;
  const about =
    status &&
    (position ? (
      <>
        <Badge word="read-only" />
        <span className="dim">
          {lsn === undefined ? 'a position' : `LSN ${lsn}`} on <RefLink to={status.alias} />
        </span>
      </>
    ) : (
      <>
        <BranchBadges branch={status} />
        {status.following && <Lag of={status.following} />}
        <span className="dim">head {status.head}</span>
        {status.parent && (
          <span className="dim">
            forked from <RefLink to={`${status.parent}:${status.base}`} />
          </span>
        )}
      </>
    ));
  const actions = status && (
    <>
      {position ? located.data && <CopyUri uri={located.data.uri} /> : <CopyUri uri={status.uri} />}
      <RepairButton repair={repairs.undo} preset={{ collection, command, user, app, actor, from: since, to: until }}>
        Undo writes…
      </RepairButton>
      <RepairButton repair={repairs.revert} preset={{ collection, id, to: position ? shown : undefined }}>
        {position ? 'Revert to here…' : 'Revert…'}
      </RepairButton>
      <RepairButton repair={repairs.refresh}>Refresh…</RepairButton>
      {collection && id && <EraseButton project={projectIn(reference)} preset={{ collection, id }} open={open} />}
      {!position && <PreviewMerge source={status.alias} target={status.parent} />}
    </>
  );
  return (
    <Page title={reference} about={about} actions={actions}>
      {status && <BranchNotices status={status} />}
      {dialog}
      {isInside && (
        <Notice>
          LSN {position.slice(1)} lies inside a transaction, so the branch never stood there. This is its end, LSN {lsn}
          .
        </Notice>
      )}
      <Loaded query={query}>{position ? <Loaded query={located}>{body}</Loaded> : body}</Loaded>
    </Page>
  );
}
