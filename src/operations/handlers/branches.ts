import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { shownName } from '../../base/catalog/collection.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import { version } from '../../base/package-files.ts';
import { checkAliasLength, checkName, parseAlias } from '../../base/refs/reference.ts';
import { parseDurationMs } from '../../base/refs/units.ts';
import { bringLive, checkout } from '../../copies/checkout.ts';
import { capturedCopies, capturedCopy } from '../../copies/copy.ts';
import { quarantineError } from '../../copies/lifecycle.ts';
import { release } from '../../copies/release.ts';
import { expiryUnder, extendedExpiry, sweepExpired } from '../../features/branches/expiry.ts';
import { branchOf, caughtUp, checkSameProject, locate } from '../../features/branches/locate.ts';
import { deleteBranch } from '../../features/branches/remove.ts';
import { besideBranch } from '../../features/branches/short-references.ts';
import { proxyProblem } from '../../features/monitoring/status.ts';
import type { Tilde } from '../../features/tilde.ts';
import { uriOf } from '../../features/uri.ts';
import {
  type Branch,
  branchById,
  branchNamed,
  findBranch,
  MAIN,
  reload,
  SELECT_BRANCHES,
} from '../../history/branches.ts';
import { withheldOn } from '../../history/changes.ts';
import { type Fork, forkBranch } from '../../history/fork.ts';
import { gapsOf, openGaps } from '../../history/gaps.ts';
import { damagedBranch, headProblem } from '../../history/health.ts';
import { discardedRanges } from '../../history/lineage.ts';
import { headOf } from '../../history/positions.ts';
import { findProject, projectNamed, readyProjects } from '../../history/projects.ts';
import type { branchOperations } from '../table/branches.ts';
import { decodeCursor, type Handlers, instant, pageOf } from './handler.ts';

const PATIENCE_MS = 3000;
const UNREACHABLE = 'MongoDB has no primary that Tilde can reach.';

function describe(tilde: Tilde, given: Branch) {
  const { journal } = tilde;
  const branch = branchById(journal, given.id);
  return {
    alias: branch.alias,
    uri: uriOf(tilde, branch.alias),
    parent: branch.parent === null ? null : branchById(journal, branch.parent).alias,
    base: branch.base,
    head: branch.head,
    database: capturedCopy(journal, branch.id)?.database ?? null,
    actor: branch.actor,
    sandbox: branch.sandbox === 1,
    protected: branch.protected === 1,
    expiresAt: branch.expiresAt === null ? null : instant(branch.expiresAt),
    createdAt: instant(branch.createdAt),
  };
}

function healthOf({ journal, capture, upstream }: Tilde, branch: number) {
  const [gap] = openGaps(journal, branch);
  const copy = capturedCopy(journal, branch);
  const quarantine = copy?.problem ? quarantineError(journal, copy) : undefined;
  const failing = copy
    ? ((quarantine && `${quarantine.message} ${quarantine.hint}`) ??
      capture.problem(branch) ??
      (upstream.isReachable ? null : UNREACHABLE))
    : null;
  const withheld = withheldOn(journal, branch);
  const problem =
    headProblem(journal, branchById(journal, branch)) ??
    failing ??
    (withheld && `${withheld.message} ${withheld.hint}`) ??
    (gap ? `A rescan is under way, since ${gap.reason}.` : null);
  return { capture: problem === null ? ('ok' as const) : ('degraded' as const), problem };
}

/** Waits for something until `giveUp` says otherwise, which is asked at intervals. */
async function waitUnless(wait: Promise<unknown>, giveUp: () => boolean): Promise<void> {
  const done = wait.then(
    () => true,
    () => true,
  );
  for (;;) {
    const isDone = await Promise.race([done, sleep(PATIENCE_MS, false, { ref: false })]);
    if (isDone || giveUp()) return;
  }
}

const isStopped = ({ capture, upstream }: Tilde): boolean => capture.problem() !== null || !upstream.isReachable;

/** The barrier, for what must also answer while capture has stopped. */
const barrierIfRunning = (tilde: Tilde): Promise<void> => waitUnless(tilde.capture.barrier(), () => isStopped(tilde));

async function branchStatus(tilde: Tilde, alias: string) {
  const { journal } = tilde;
  const named = branchOf(tilde, alias);
  if (capturedCopy(journal, named.id)) await barrierIfRunning(tilde);
  // A short rescan is waited for, and a long one is shown.
  if (openGaps(journal, named.id).length > 0) await waitUnless(caughtUp(tilde, named), () => true);
  const cutOff = await proxyProblem(tilde);
  const branch = reload(journal, named);
  const { capture, problem } = healthOf(tilde, branch.id);
  return {
    ...describe(tilde, branch),
    capture,
    problem: problem ?? cutOff,
    gaps: gapsOf(journal, branch.id).map(({ name, fromLsn: from, toLsn: to, reason }) => ({
      collection: name && shownName(name),
      from,
      to,
      reason,
    })),
    discarded: discardedRanges(journal, headOf(branch)),
    floor: branch.floor,
  };
}

async function serverStatus(tilde: Tilde) {
  const { journal, capture, upstream, settings, owners } = tilde;
  await barrierIfRunning(tilde);
  if (!isStopped(tilde)) await waitUnless(owners.findUnowned('start'), () => isStopped(tilde));
  const cutOff = await proxyProblem(tilde);
  const live = capturedCopies(journal).map(({ branch, database }) => {
    const { alias, head } = branchById(journal, branch);
    return { alias, head, database, capture: healthOf(tilde, branch).capture };
  });
  const degraded = live.find((each) => each.capture === 'degraded') ?? damagedBranch(journal);
  const problem = capture.problem() ?? (degraded ? `See: tilde status ${degraded.alias}` : null);
  return {
    version,
    uri: uriOf(tilde),
    upstream: upstream.shown,
    stateDir: settings.stateDir,
    capture: problem === null ? ('ok' as const) : ('degraded' as const),
    proxy: cutOff === null ? ('ok' as const) : ('degraded' as const),
    problem: problem ?? cutOff,
    lagSeconds: capture.lagSeconds(),
    projects: readyProjects(journal).length,
    branches: journal.column<number>('SELECT count(*) FROM branches WHERE deleted = 0')[0] ?? 0,
    live,
    unowned: owners.unowned,
  };
}

async function fork(
  tilde: Tilde,
  project: string,
  from: string | undefined,
  fields: Omit<Fork, 'parent' | 'lsn' | 'frozen'>,
) {
  const main = branchNamed(tilde.journal, { project, branch: MAIN });
  checkAliasLength(`${project}~${fields.name}`);
  const { branch: parent, at, position } = await locate(tilde, besideBranch(tilde, main, from ?? main.alias));
  checkSameProject(main, parent);
  const expiresAt = fields.sandbox
    ? expiryUnder(tilde.history, parent, fields.expiresAt ?? Infinity)
    : (fields.expiresAt ?? null);
  return forkBranch(tilde.history, { ...fields, expiresAt, parent, lsn: position.lsn, frozen: at.kind !== 'head' });
}

const expiryIn = ({ history }: Tilde, ttl: string) => history.now() + parseDurationMs(ttl);

function update(tilde: Tilde, branch: Branch, assignments: string, ...values: unknown[]) {
  tilde.journal.run(`UPDATE branches SET ${assignments} WHERE id = ?`, ...values, branch.id);
  tilde.routes.refresh(branch.project);
  return describe(tilde, branch);
}

export const branchHandlers: Handlers<keyof typeof branchOperations> = {
  async 'branch.create'(tilde, { alias, from, empty, ttl, actor, ifNotExists }) {
    const { project, branch: name } = parseAlias(alias);
    if (!alias.includes('~') && !findProject(tilde.journal, project)) {
      throw new TildeError(
        'NOT_FOUND',
        `${project} is no project, and a branch's name needs one.`,
        `Write PROJECT~${project}.`,
      );
    }
    try {
      const existing = findBranch(tilde.journal, projectNamed(tilde.journal, project).id, name);
      if (existing && ifNotExists) return { ...describe(tilde, existing), created: false };
      const expiresAt = ttl === undefined ? null : expiryIn(tilde, ttl);
      return { ...describe(tilde, await fork(tilde, project, from, { name, actor, empty, expiresAt })), created: true };
    } catch (error) {
      if (!ifNotExists || !hasCode(error, 'ALREADY_EXISTS')) throw error;
      return { ...describe(tilde, branchOf(tilde, alias)), created: false };
    }
  },

  async 'branch.list'(tilde, { project, limit, cursor }) {
    const { journal } = tilde;
    const { id } = projectNamed(journal, checkName('project', project));
    await barrierIfRunning(tilde);
    const sql = `${SELECT_BRANCHES} WHERE b.project = ? AND b.deleted = 0 AND b.id > ? ORDER BY b.id LIMIT ?`;
    const { rows, next } = pageOf(
      journal.all<Branch>(sql, id, decodeCursor(cursor, z.int()) ?? 0, limit + 1),
      limit,
      (row) => row.id,
    );
    return { branches: rows.map((branch) => describe(tilde, branch)), next };
  },

  async 'branch.delete'(tilde, { alias, ifExists }) {
    try {
      const branch = branchOf(tilde, alias);
      await deleteBranch(tilde, branch);
      return { alias: branch.alias, deleted: true };
    } catch (error) {
      if (!ifExists || !hasCode(error, 'NOT_FOUND')) throw error;
      return { alias, deleted: false };
    }
  },

  'branch.protect': (tilde, { alias }) => update(tilde, branchOf(tilde, alias), 'protected = 1'),
  'branch.unprotect': (tilde, { alias }) => update(tilde, branchOf(tilde, alias), 'protected = 0'),

  async checkout(tilde, { alias }, run) {
    const branch = branchOf(tilde, alias);
    await checkout(tilde, branch, run);
    return describe(tilde, branch);
  },

  async release(tilde, { alias }) {
    const branch = branchOf(tilde, alias);
    using _lock = await tilde.locks.branch.acquire(branch.id);
    await release(tilde, reload(tilde.journal, branch));
    return describe(tilde, branch);
  },

  status: (tilde, { alias }) => (alias === undefined ? serverStatus(tilde) : branchStatus(tilde, alias)),

  async 'sandbox.create'(tilde, { project, from, name: given, ttl }, run) {
    const { journal, roles } = tilde;
    const name = given === undefined ? `sb-${randomBytes(4).toString('hex')}` : checkName('branch', given);
    const made = await fork(tilde, checkName('project', project), from, {
      name,
      sandbox: true,
      expiresAt: expiryIn(tilde, ttl),
    });
    try {
      using _lock = await tilde.locks.branch.acquire(made.id);
      const login = roles.available ? await roles.createLogin(reload(journal, made)) : undefined;
      await bringLive(tilde, made, run);
      const warnings = roles.refusal
        ? [`${roles.refusal}. This URI has no user, so add one that may reach the sandbox.`]
        : [];
      return {
        ...describe(tilde, made),
        uri: uriOf(tilde, made.alias, login && `${login.user}:${login.password}@`),
        warnings,
      };
    } catch (error) {
      // If even this fails, the sandbox still expires.
      await deleteBranch(tilde, made).catch(() => {});
      throw error;
    }
  },

  'sandbox.extend'(tilde, { alias, ttl }) {
    const branch = branchOf(tilde, alias);
    return update(tilde, branch, 'expiresAt = ?', extendedExpiry(tilde.history, branch, expiryIn(tilde, ttl)));
  },

  'sandbox.keep': (tilde, { alias }) => update(tilde, branchOf(tilde, alias), 'expiresAt = NULL, sandbox = 0'),
  'sandbox.sweep': (tilde, { project }) =>
    sweepExpired(tilde, projectNamed(tilde.journal, checkName('project', project)).id),
};
