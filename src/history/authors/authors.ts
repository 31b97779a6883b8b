// Who made an entry. What is not certain is null.
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { EPOCH_LSNS, epochEnd, epochOf } from '../block.ts';
import { branchById } from '../branches.ts';
import type { History } from '../history.ts';
import { lineage, type Position } from '../lineage.ts';
import { type CommandPart, firstOf, lastOf, Vouch } from './command.ts';
import { type Page, pagesOfEpoch, readPage } from './command-pages.ts';
import { type AuthorFilter, commandParts, partsBy } from './commands.ts';
import { meets } from './lsn-runs.ts';
import { type Unsigned, unsignedIn } from './unsigned-merges.ts';

export interface Author {
  user: string | null;
  app: string | null;
  command: number | null;
  /** The plan that brought the entry from another branch. */
  merge: number | null;
  /** The command that made it, or else those that may have. */
  commands: CommandPart[];
}

const UNKNOWN: Author = { user: null, app: null, command: null, merge: null, commands: [] };

function authorAmong(commands: CommandPart[], lsn: number): Author {
  const sure = commands.find(({ runs }) => meets(runs, lsn));
  if (sure) {
    const { user, app, merge = null } = sure.origin;
    return { user, app, command: sure.id || null, merge, commands: [sure] };
  }
  const [first] = commands;
  if (!first) return UNKNOWN;
  const { merge = null } = first.origin;
  // A merge records every command that had a hand in an entry.
  const vouches = (name: 'user' | 'app', part: CommandPart) =>
    merge === null ? part.vouches & Vouch[name] : commands.every(({ origin }) => origin[name] === part.origin[name]);
  const agreed = (name: 'user' | 'app') => commands.find((part) => vouches(name, part))?.origin[name] ?? null;
  return { user: agreed('user'), app: agreed('app'), command: null, merge, commands };
}

/** A page's parts are grouped by so many LSNs, so that a lookup tries only a few. */
const GROUP_LSNS = 32;
const grouped = new WeakMap<CommandPart[], Map<number, CommandPart[]>>();

function partsNear(parts: CommandPart[], lsn: number): CommandPart[] {
  let groups = grouped.get(parts);
  if (!groups) {
    groups = new Map();
    grouped.set(parts, groups);
    for (const part of parts) {
      for (let group = Math.floor(firstOf(part) / GROUP_LSNS); group * GROUP_LSNS <= lastOf(part); group++)
        if (!groups.get(group)?.push(part)) groups.set(group, [part]);
    }
  }
  return groups.get(Math.floor(lsn / GROUP_LSNS)) ?? [];
}

/** Epochs whose pages one reader remembers. */
const KEPT_EPOCHS = 64;

/** Both are read at one moment, since signing a merge moves its entries from the second to the first. */
interface Epoch {
  pages: Page[];
  unsigned: Unsigned[];
}

/** For one read. It does not see commands that are recorded in an epoch after it has looked there. */
export class Authors {
  readonly #history: History;
  readonly #epochs = new Map<string, Epoch>();
  #last: (Epoch & { branch: number; epoch: number; parts: (CommandPart[] | undefined)[] }) | undefined;

  constructor(history: History) {
    this.#history = history;
  }

  of(branch: number, lsn: number): Author {
    const epoch = epochOf(lsn);
    if (this.#last?.branch !== branch || this.#last.epoch !== epoch)
      this.#last = { branch, epoch, ...this.#read(branch, epoch), parts: [] };
    const { pages, unsigned, parts } = this.#last;
    // Its authors are still to come, but without its merge it would pass for a client's transaction.
    for (const { plan, lsns } of unsigned) if (meets(lsns, lsn)) return { ...UNKNOWN, merge: plan };
    const found: CommandPart[] = [];
    for (let at = 0; at < pages.length; at++) {
      const page = pages[at]!;
      if (page.firstLsn > lsn || page.lastLsn < lsn) continue;
      for (const part of partsNear((parts[at] ??= readPage(this.#history, page)), lsn))
        if (meets(part.runs, lsn) || meets(part.maybe, lsn)) found.push(part);
    }
    return authorAmong(found, lsn);
  }

  #read(branch: number, epoch: number): Epoch {
    const { journal } = this.#history;
    const key = `${branch}:${epoch}`;
    if (this.#epochs.size >= KEPT_EPOCHS) this.#epochs.clear();
    const span = { branch, after: epoch * EPOCH_LSNS - 1, upTo: epochEnd(epoch * EPOCH_LSNS) };
    const found = this.#epochs.get(key) ?? {
      pages: pagesOfEpoch(journal, span, epoch),
      unsigned: unsignedIn(journal, span),
    };
    this.#epochs.set(key, found);
    return found;
  }
}

export const namesAuthor = ({ command, user, app }: AuthorFilter): boolean => (command ?? user ?? app) !== undefined;

export const isBy = (author: Pick<Author, 'command' | 'user' | 'app'>, { command, user, app }: AuthorFilter): boolean =>
  (command === undefined || author.command === command) &&
  (user === undefined || author.user === user) &&
  (app === undefined || author.app === app);

export interface AuthorSelection {
  /** The entry is certainly theirs. */
  has(branch: number, lsn: number): boolean;
  /** It may be theirs, and may be another's. */
  unsure(branch: number, lsn: number): boolean;
  /** The first and the last LSN that is or may be theirs. They may lie before the branch's fork point. */
  from: number;
  to: number;
}

/** The entries of some authors on the way to a head, within bounds. It refuses if there are none. */
export async function selectByAuthor(
  history: History,
  head: Position,
  filter: AuthorFilter,
  { from = 0, to = head.lsn }: { from?: number | undefined; to?: number | undefined } = {},
): Promise<AuthorSelection> {
  if (filter.command !== undefined) commandParts(history, head, filter.command);
  const bounds = { from: Infinity, to: 0 };
  for (const leg of [...lineage(history.journal, head)]) {
    const span = { branch: leg.branch, after: Math.max(leg.after, from - 1), upTo: Math.min(leg.upTo, to) };
    for await (const { lsns } of partsBy(history, span, filter)) {
      bounds.from = Math.min(bounds.from, lsns[0] ?? Infinity);
      bounds.to = Math.max(bounds.to, lsns.at(-1) ?? 0);
    }
  }
  if (bounds.to === 0) {
    const { alias } = branchById(history.journal, head.branch);
    const named = Object.entries({ command: filter.command, user: filter.user, application: filter.app })
      .flatMap(([what, name]) => (name === undefined ? [] : `${what} ${typeof name === 'string' ? quote(name) : name}`))
      .join(' and ');
    const where = from > 0 || to < head.lsn ? ' in that range' : '';
    throw new TildeError('NOT_FOUND', `${alias} has no entry of ${named}${where}.`, `See: tilde commands ${alias}`);
  }
  const authors = new Authors(history);
  return {
    ...bounds,
    has: (branch, lsn) => lsn >= bounds.from && lsn <= bounds.to && isBy(authors.of(branch, lsn), filter),
    unsure(branch, lsn) {
      const author = authors.of(branch, lsn);
      return (
        !isBy(author, filter) && author.commands.some(({ id, origin }) => isBy({ ...origin, command: id }, filter))
      );
    },
  };
}
