// Deletes a sandbox with what a suite has left on it. The GitHub Action imports this, so it uses no library.
import { hasCode } from '../../base/errors.ts';
import { projectIn } from '../../base/refs/project.ts';
import type { OutputOf } from '../../operations/table/index.ts';
import type { ArgumentsOf, ItemOf } from '../client/client.ts';

type Needed = 'branch.delete' | 'branch.list' | 'pin.delete' | 'pin.list';
type Send = <Name extends Needed>(name: Name, given: ArgumentsOf<Name>) => Promise<unknown>;

export const isDisposable = (branch: ItemOf<'branch.list'>): boolean => branch.sandbox && !branch.protected;

async function pages<Name extends 'branch.list' | 'pin.list'>(send: Send, name: Name, project: string) {
  const all: OutputOf<Name>[] = [];
  for (let cursor: string | null | undefined; cursor !== null; ) {
    const page = (await send(name, { project, cursor } as ArgumentsOf<Name>)) as OutputOf<Name>;
    all.push(page);
    cursor = page.next;
  }
  return all;
}

/** Its pins, and the sandboxes forked from it, would expire with it anyway. A child that someone keeps holds all back. */
export async function deleteFamily(send: Send, alias: string): Promise<void> {
  try {
    await send('branch.delete', { alias, ifExists: true });
  } catch (error) {
    if (!hasCode(error, 'IN_USE')) throw error;
    const branches = (await pages(send, 'branch.list', projectIn(alias))).flatMap((page) => page.branches);
    const family = branches.filter((branch) => branch.alias === alias);
    // The loop also reaches what it adds, so children come after their parents.
    for (const member of family) family.push(...branches.filter(({ parent }) => parent === member.alias));
    if (family.length === 0 || !family.every(isDisposable)) throw error;
    const pins = (await pages(send, 'pin.list', projectIn(alias))).flatMap((page) => page.pins);
    for (const member of family.reverse()) {
      for (const { ref } of pins) if (ref.startsWith(`${member.alias}:`)) await send('pin.delete', { ref });
      await send('branch.delete', { alias: member.alias, ifExists: true });
    }
  }
}
