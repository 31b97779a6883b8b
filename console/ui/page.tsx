// A page's frame, and the small parts that pages share.
import { type ReactNode, useEffect, useState } from 'react';
import { addressOf } from '../address.ts';
import { localTime } from './format.ts';

const COPIED_MS = 1500;

interface PageProps {
  title: string;
  /** Stands after the title. */
  about?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, about, actions, children }: PageProps) {
  useEffect(() => void (document.title = `${title} · Tilde`), [title]);
  return (
    <>
      <header className="heading">
        <h1>{title}</h1>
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
    bad: ['failed', 'degraded', 'removed', 'dropped', 'drop', 'delete', 'gap'],
    warn: ['modified', 'altered', 'alter', 'renamed', 'rename', 'reset', 'stale', 'interrupted', 'conflict'],
    info: ['open', 'running', 'pin', 'fork'],
    merge: ['merge', 'unmerge', 'merged', 'applied'],
  }).flatMap(([tone, words]) => words.map((word) => [word, tone])),
);

/** The word decides the colour, so that it means the same on every page. */
export const Badge = ({ word, children = word }: { word: string; children?: ReactNode }) => (
  <span className={`badge ${TONES.get(word) ?? ''}`}>{children}</span>
);

export const Time = ({ at }: { at: string }) => (
  <time dateTime={at} title={at}>
    {localTime(at)}
  </time>
);

export const RefLink = ({ to }: { to: string }) => (
  <a className="mono" href={addressOf('timeline', to)}>
    {to}
  </a>
);

export function CopyUri({ uri }: { uri: string }) {
  const [copied, setCopied] = useState(false);
  async function copy() {
    try {
      await navigator.clipboard.writeText(uri);
      setCopied(true);
      setTimeout(setCopied, COPIED_MS, false);
    } catch {
      // Browsers keep the clipboard from pages that come over plain HTTP from another machine.
      prompt('Copy the URI', uri);
    }
  }
  return (
    <button type="button" className="copy" data-key="c" title={uri} aria-live="polite" onClick={copy}>
      {copied ? 'Copied' : 'Copy URI'}
    </button>
  );
}

export type FormValues = Partial<Record<string, string>>;

/** A field that was left empty is undefined. */
export const formValues = (form: HTMLFormElement): FormValues =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, (value as string).trim() || undefined]));

interface FilterProps {
  /** Each field's label and present value, by name. */
  fields: Record<string, [label: string, value: string | undefined]>;
  onSubmit: (values: FormValues) => void;
}

export const Filter = ({ fields, onSubmit }: FilterProps) => (
  <search>
    <form
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit(formValues(event.currentTarget));
      }}
    >
      {Object.entries(fields).map(([name, [label, value]]) => (
        <FilterField key={name} {...{ name, label }} value={value ?? ''} />
      ))}
      <button type="submit">Show</button>
    </form>
  </search>
);

/** It follows the address without being mounted anew, which would take the focus from it. */
function FilterField({ name, label, value }: { name: string; label: string; value: string }) {
  const [text, setText] = useState(value);
  useEffect(() => setText(value), [value]);
  return (
    <input
      name={name}
      aria-label={label}
      placeholder={label}
      value={text}
      onChange={(event) => setText(event.target.value)}
      spellCheck={false}
      autoComplete="off"
    />
  );
}
