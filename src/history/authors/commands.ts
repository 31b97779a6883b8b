// Finds the commands on the way to a position.
import { breathe } from '../../base/async/breathe.ts';
import { TildeError } from '../../base/errors.ts';
import { branchById, branchesOf } from '../branches.ts';
import type { History } from '../history.ts';
import { type Leg, lineage, type Position, type Span } from '../lineage.ts';
import { projectById } from '../projects.ts';
import { type CommandPart, firstOf, lastOf } from './command.ts';
import { type Page, pagesNewestFirst, pagesWithId, readPage, type Tags } from './command-pages.ts';
import { countOf, type Runs, unionOf, within } from './lsn-runs.ts';

const clipped = (part: CommandPart, { after, upTo }: Span): CommandPart => ({
  ...part,
  runs: within(part.runs, after + 1, upTo),
  maybe: within(part.maybe, after + 1, upTo),
});

/** A command's parts, cut to a span. It may have been sent to the branch, and merges may have brought it. */
function partsOf(history: History, span: Span, id: number): CommandPart[] {
  const { journal } = history;
  const inPage = (page: Page) => readPage(history, page).filter((part) => part.id === id);
  const parts = [...pagesWithId(journal, span.branch, id, true).flatMap(inPage)];
  const [sent] = pagesWithId(journal, span.branch, id, false).flatMap(inPage);
  if (sent) {
    const pages = pagesNewestFirst(journal, { ...span, after: sent.from - 1, upTo: sent.to }, sent.origin);
    const holding = pages.filter(({ firstId, lastId }) => firstId <= id && id <= lastId);
    parts.push(...holding.flatMap(inPage).filter(({ origin }) => origin.merge === undefined));
  }
  return parts.map((part) => clipped(part, span)).filter((part) => lastOf(part) > 0);
}

/** A command's parts on the way to a head. It refuses, with the cause, if there are none. */
export function commandParts(history: History, head: Position, id: number): CommandPart[] {
  const { journal } = history;
  const parts = [...lineage(journal, head)].flatMap((leg) => partsOf(history, leg, id));
  if (parts.length > 0) return parts;
  const { alias, project } = branchById(journal, head.branch);
  const hint = `See: tilde commands ${alias}`;
  if (id > projectById(journal, project).lastCommand)
    throw new TildeError('NOT_FOUND', `There is no command ${id}.`, hint);
  const holder = branchesOf(journal, project).find(
    (other) => partsOf(history, { branch: other.id, after: other.floor, upTo: other.tip }, id).length > 0,
  );
  if (!holder) {
    const message = `Command ${id} has been reclaimed, by GC or with its branch.`;
    throw new TildeError('HISTORY_RECLAIMED', message, `${hint}. A longer --retention keeps more.`);
  }
  const cause = holder.alias === alias ? 'It came later, or a reset has taken it off' : `It ran on ${holder.alias}`;
  throw new TildeError('NOT_FOUND', `Command ${id} is not in the history of ${alias}. ${cause}.`, hint);
}

export interface AuthorFilter {
  command?: number | undefined;
  user?: string | undefined;
  app?: string | undefined;
}

const isFrom = ({ origin }: CommandPart, { user, app }: AuthorFilter): boolean =>
  (user === undefined || origin.user === user) && (app === undefined || origin.app === app);

/** The LSNs in a span that some authors made or may have made, in sets. No later set reaches above a set's `ceiling`. */
export async function* partsBy(
  history: History,
  span: Span,
  who: AuthorFilter,
): AsyncGenerator<{ lsns: Runs; ceiling: number }> {
  if (span.upTo <= span.after) return;
  const lsnsOf = (parts: CommandPart[]) =>
    within(
      unionOf(parts.flatMap((part) => (isFrom(part, who) ? [part.runs, part.maybe] : []))),
      span.after + 1,
      span.upTo,
    );
  if (who.command !== undefined) {
    yield { lsns: lsnsOf(partsOf(history, span, who.command)), ceiling: span.upTo };
    return;
  }
  for (const page of pagesNewestFirst(history.journal, span, who)) {
    yield { lsns: lsnsOf(readPage(history, page)), ceiling: page.lastLsn };
    await breathe();
  }
}

export interface CommandFilter extends Omit<AuthorFilter, 'command'> {
  collection?: string | undefined;
  minEntries?: number | undefined;
  /** Only those after this one, in the order of the list. */
  before?: Pick<ListedCommand, 'last' | 'id'> | undefined;
}

/** Its figures count only what lies on the way to the position. */
export interface ListedCommand extends Omit<CommandPart, 'runs' | 'maybe' | 'vouches'> {
  branch: number;
  /** Its last LSN within the times that were asked for, which orders the list. */
  last: number;
}

const order = (a: Pick<ListedCommand, 'last' | 'id'>, b: Pick<ListedCommand, 'last' | 'id'>) =>
  b.last - a.last || b.id - a.id;

/** The command, if this part holds its last entry in the window. */
function listed(history: History, part: CommandPart, leg: Leg, window: Span): ListedCommand | undefined {
  const { branch } = leg;
  if (part.from > window.after && part.to <= window.upTo)
    return lastOf(part) === part.to ? { ...part, branch, last: part.to } : undefined;
  const last = lastOf(clipped(part, window));
  if (last === 0) return undefined;
  const parts = partsOf(history, leg, part.id).filter(({ from, to }) => from === part.from && to === part.to);
  if (parts.some((other) => lastOf(clipped(other, window)) > last)) return undefined;
  const sum = (name: 'runs' | 'maybe') => parts.reduce((total, each) => total + countOf(each[name]), 0);
  const [from, to] = [Math.min(...parts.map(firstOf)), Math.max(...parts.map(lastOf))];
  return { ...part, branch, last, from, to, entries: sum('runs'), unsure: sum('maybe') };
}

/** Newest first. `windowOf` gives the part of a leg in which a command must have an entry. */
export async function listCommands(
  history: History,
  position: Position,
  filter: CommandFilter,
  windowOf: (leg: Leg) => Span,
  limit: number,
): Promise<ListedCommand[]> {
  const { journal } = history;
  using _reader = history.readers.enter(branchById(journal, position.branch).project);
  const { collection, minEntries = 0, before = { last: Infinity, id: 0 } } = filter;
  const tags: Tags = { ...filter, collections: collection === undefined ? [] : [collection] };
  const isLarge = ({ entries, unsure }: Pick<CommandPart, 'entries' | 'unsure'>) => entries + unsure >= minEntries;
  const isWanted = (part: CommandPart) =>
    part.id > 0 &&
    isFrom(part, filter) &&
    isLarge(part) &&
    (!collection || part.origin.collections.includes(collection));
  let found: ListedCommand[] = [];
  for (const leg of [...lineage(journal, position)]) {
    const window = windowOf(leg);
    for (const page of pagesNewestFirst(journal, { ...window, upTo: Math.min(window.upTo, before.last) }, tags)) {
      if (page.lastLsn < (found[limit - 1]?.last ?? 0)) return found;
      const commands = readPage(history, page).flatMap(
        (part) => (isWanted(part) && listed(history, part, leg, window)) || [],
      );
      const later = commands.filter((command) => isLarge(command) && order(before, command) < 0);
      found = [...found, ...later].sort(order).slice(0, limit);
      await breathe();
    }
  }
  return found;
}
