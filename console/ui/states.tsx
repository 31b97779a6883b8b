// What stands in for content: nothing yet, nothing at all, or a failure.
import type { ReactNode } from 'react';
import type { TildeError } from '../../src/base/errors.ts';

export const Empty = ({ title, children }: { title: string; children?: ReactNode }) => (
  <div className="empty">
    <strong>{title}</strong>
    <p>{children}</p>
  </div>
);

export const Notice = ({ tone = 'info', children }: { tone?: string; children: ReactNode }) => (
  <div className={`notice ${tone}`} role="status">
    {children}
  </div>
);

export const Failure = ({ error, retry }: { error: TildeError; retry?: () => unknown }) => (
  <div className="notice bad" role="alert">
    <p>
      <strong>{error.message}</strong> {error.hint} <code>{error.code}</code>
    </p>
    {retry && (
      <button type="button" onClick={retry}>
        Try again
      </button>
    )}
  </div>
);

interface Read {
  data: unknown;
  error: TildeError | null;
  refetch(): unknown;
}

/** What was read before stays on screen under a later failure. */
export const Loaded = ({ query, children }: { query: Read; children?: ReactNode }) => (
  <>
    {query.error && <Failure error={query.error} retry={() => query.refetch()} />}
    {query.data !== undefined ? children : !query.error && <output className="empty loading">Loading…</output>}
  </>
);

export const Moved = ({ catchUp }: { catchUp: (() => void) | undefined }) =>
  catchUp && (
    <Notice>
      <p>There have been writes since this was read.</p>
      <button type="button" onClick={catchUp}>
        Show the latest
      </button>
    </Notice>
  );
