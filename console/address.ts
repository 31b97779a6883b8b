// Where the console is, as `#/view/subject?parameters`. The subject is a project or a reference.
import { useSyncExternalStore } from 'react';
import { projectIn } from '../src/base/refs/project.ts';

export type View =
  | ('projects' | 'sources' | 'masks' | 'operations' | 'changes' | 'tokens' | 'cluster' | 'health')
  | ('branches' | 'merges')
  | ('timeline' | 'commands' | 'diff' | 'document' | 'blame' | 'query');

export interface Address {
  view: string;
  subject: string;
  parameters: Partial<Record<string, string>>;
}

export function addressOf(view: View, subject = '', parameters: Record<string, string | number | undefined> = {}) {
  const given = Object.entries(parameters).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  const query = new URLSearchParams(given).toString();
  const path = subject && `/${encodeURIComponent(subject).replaceAll('%3A', ':')}`;
  return `#/${view}${path}${query && `?${query}`}`;
}

export const documentAddress = (ref: string, collection: string, id: string) =>
  addressOf('document', ref, { collection, id });

export const operationAddress = (id: number | string | undefined) => addressOf('operations', '', { id });

export const planAddress = (alias: string, plan: number) => addressOf('merges', projectIn(alias), { plan });

export const go = (address: string) => location.assign(address);

export const aliasOf = (ref: string) => ref.replace(/:.*/s, '');

function subscribe(changed: () => void) {
  addEventListener('hashchange', changed);
  return () => removeEventListener('hashchange', changed);
}

export function useAddress(): Address {
  const hash = useSyncExternalStore(subscribe, () => location.hash);
  const [, view, path = '', query] = /^#\/(\w*)\/?([^?]*)\??(.*)/.exec(hash) ?? [];
  // Unlike `decodeURIComponent`, this does not throw on a stray `%`.
  const subject = new URLSearchParams(`subject=${path.replaceAll('+', '%2B')}`).get('subject') ?? '';
  return { view: view || 'projects', subject, parameters: Object.fromEntries(new URLSearchParams(query)) };
}
