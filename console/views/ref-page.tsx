// The frame around the views of a branch, or of a position on it.
import type { ComponentType, ReactNode } from 'react';
import { type Address, addressOf, aliasOf } from '../address.ts';
import { HEAD_POLL_MS, useRead } from '../api/queries.ts';
import type { BranchStatus } from '../api/types.ts';
import { name } from '../ui/format.ts';
import { Badge, CopyUri, Page, RefLink } from '../ui/page.tsx';
import { Loaded, Notice } from '../ui/states.tsx';
import { BranchBadges } from './branches.tsx';
import { PreviewMerge } from './plans.tsx';

export interface RefProps {
  reference: string;
  status: BranchStatus;
  /** Changes whenever what the reference names does. */
  version: string;
  parameters: Address['parameters'];
  /** For the start of the view's toolbar. */
  tabs: ReactNode;
}

const TABS = [
  ['timeline', 'Timeline'],
  ['diff', 'Changes'],
  ['document', 'Document'],
] as const;

export function useBranch(reference: string | null, pollMs?: number) {
  const query = useRead('status', reference === null ? undefined : { alias: aliasOf(reference) }, pollMs);
  const status = query.data as BranchStatus | undefined;
  const head = reference?.includes(':') ? '' : status?.head;
  return { query, status, version: `${status?.createdAt} ${status?.floor} ${head}` };
}

export const uriAt = ({ uri, alias }: BranchStatus, position: string) =>
  uri.replace(`/${alias}`, () => `/${alias}${encodeURIComponent(position).replaceAll('%3A', ':')}`);

interface RefPageProps extends Pick<Address, 'view' | 'parameters'> {
  reference: string;
  Body: ComponentType<RefProps>;
}

export function RefPage({ view, reference, parameters, Body }: RefPageProps) {
  const { query, status, version } = useBranch(reference, HEAD_POLL_MS);
  const position = reference.slice(aliasOf(reference).length);
  const tabs = (
    <nav className="tabs" aria-label="Branch">
      {TABS.map(([target, label]) => (
        <a key={target} href={addressOf(target, reference)} aria-current={view === target ? 'page' : undefined}>
          {label}
        </a>
      ))}
    </nav>
  );
  const about =
    status &&
    (position ? (
      <>
        <Badge word="read-only" />
        <span className="dim">
          a position on <RefLink to={status.alias} />
        </span>
      </>
    ) : (
      <>
        <BranchBadges branch={status} />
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
      <CopyUri uri={uriAt(status, position)} />
      {!position && <PreviewMerge source={status.alias} target={status.parent} />}
    </>
  );
  return (
    <Page title={name(reference)} about={about} actions={actions}>
      {status?.problem && (
        <Notice tone="bad">
          <p>
            {status.capture === 'degraded' && <strong>Capture is degraded.</strong>} {status.problem}
          </p>
        </Notice>
      )}
      <Loaded query={query}>{status && <Body {...{ reference, status, version, parameters, tabs }} />}</Loaded>
    </Page>
  );
}
