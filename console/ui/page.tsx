// A page's frame, and the small parts that pages share.
import { type ReactNode, useEffect } from 'react';
import { addressOf } from '../address.ts';
import { shortened } from '../values/text.ts';
import { localTime } from './format.ts';
import { Name } from './text.tsx';

interface PageProps {
  title: string;
  /** Stands after the title. */
  about?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, about, actions, children }: PageProps) {
  useEffect(() => void (document.title = `${shortened(title)} · Tilde`), [title]);
  return (
    <>
      <header className="heading">
        <h1>
          <Name of={title} />
        </h1>
        {about}
        <div className="actions">{actions}</div>
      </header>
      {children}
    </>
  );
}

const TONES = new Map(
  Object.entries({
    good: ['ok', 'live', 'succeeded', 'added', 'created', 'create', 'settled'],
    bad: ['failed', 'degraded', 'removed', 'dropped', 'drop', 'delete', 'gap', 'gone', 'apart', 'expired'],
    warn: [
      'modified',
      'altered',
      'alter',
      'renamed',
      'rename',
      'reset',
      'stale',
      'interrupted',
      'conflict',
      'paused',
      'warning',
      'behind',
    ],
    info: ['open', 'running', 'applying', 'pin', 'fork', 'leader'],
    merge: ['merge', 'unmerge', 'merged', 'applied'],
  }).flatMap(([tone, words]) => words.map((word) => [word, tone])),
);

/** The word decides the colour, so that it means the same on every page. */
export const Badge = ({ word, children = word }: { word: string; children?: ReactNode }) => (
  <span className={`badge ${TONES.get(word) ?? ''}`}>{children}</span>
);

export const Time = ({ at }: { at: string }) => (
  <time dateTime={at} title={at}>
    <span>{localTime(at).split(' ')[0]}</span> {localTime(at).split(' ')[1]}
  </time>
);

export const RefLink = ({ to }: { to: string }) => (
  <a className="mono" href={addressOf('timeline', to)}>
    {to}
  </a>
);
