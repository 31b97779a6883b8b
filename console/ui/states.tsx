// How every view shows that a read is under way, has failed, has found nothing, or is out of date.
import { createContext, Fragment, type ReactNode, useContext } from 'react';
import type { TildeError } from '../../src/base/errors.ts';
import { adviceIn, withoutFlags } from '../api/advice.ts';
import type { Read } from '../api/read.ts';
import { spelledOut } from '../values/characters.ts';
import { localTime } from './format.ts';
import { Isolated } from './text.tsx';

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

/** A hint or a problem of the server's. */
export function Advice({ text }: { text: string }) {
  const { here, commandLine } = adviceIn(spelledOut(text));
  return (
    <>
      {here.map(({ text: sentence, address }, index) => (
        <Fragment key={index}>{address ? <a href={address}>{sentence}</a> : <Isolated text={sentence} />} </Fragment>
      ))}
      {commandLine && (
        <details>
          <summary>On the command line</summary>
          <Isolated text={commandLine} />
        </details>
      )}
    </>
  );
}

interface ProblemProps {
  tone?: string;
  text: string;
  fix?: string | null | undefined;
  /** Stands before the text. */
  children?: ReactNode;
}

/** A notice of what the server finds amiss, with what it says would fix it. */
export const Problem = ({ tone = 'bad', text, fix, children }: ProblemProps) => (
  <Notice tone={tone}>
    <div>
      {children} <Advice text={fix ? `${text} ${fix}` : text} />
    </div>
  </Notice>
);

interface FailureProps {
  error: TildeError;
  retry?: () => unknown;
  /** When what is still on screen was read. */
  readAt?: number | undefined;
}

export const Failure = ({ error, retry, readAt }: FailureProps) => (
  <div className={`notice bad ${readAt ? 'outdated' : ''}`} role="alert">
    <div>
      <strong>
        <Isolated text={spelledOut(withoutFlags(error.message))} />
      </strong>{' '}
      {readAt && `This page shows how things stood at ${localTime(new Date(readAt).toISOString())}. `}
      <Advice text={error.hint} />
    </div>
    <code>{error.code}</code>
    {retry && (
      <button type="button" onClick={retry}>
        Try again
      </button>
    )}
  </div>
);

/** The failures that an enclosing read shows already. */
const Told = createContext<string[]>([]);

interface LoadedProps {
  query: Read<unknown>;
  /** Reads that only add to the content. It does not wait for them, but says if they fail. */
  also?: Read<unknown>[];
  children?: ReactNode;
}

/** Content shows only once it has been read. Under a later failure it is greyed, and dated. */
export function Loaded({ query, also = [], children }: LoadedProps) {
  const told = useContext(Told);
  const { data, readAt } = query;
  const { error, retry } = [query, ...also].find((each) => each.error) ?? query;
  const isOutdated = query.error && data !== undefined;
  const isNews = error && !(data !== undefined && told.includes(error.code));
  return (
    <Told value={error ? [...told, error.code] : told}>
      {isNews && <Failure {...{ error, retry }} readAt={isOutdated ? readAt : undefined} />}
      {data !== undefined ? children : !error && <output className="empty loading">Loading…</output>}
    </Told>
  );
}

/** It floats, since taking room would move the rows that it is there to keep still. */
export function Moved({ catchUp }: { catchUp: (() => void) | undefined }) {
  function show() {
    catchUp?.();
    document.querySelector('.scroller')?.scrollTo(0, 0);
  }
  return (
    catchUp && (
      <div className="notice info moved" role="status">
        <p>There have been writes since this was read.</p>
        <button type="button" onClick={show}>
          Show the latest
        </button>
      </div>
    )
  );
}
