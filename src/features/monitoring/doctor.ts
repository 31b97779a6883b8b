// `doctor`: tries the real thing for all that the server depends on.

import { randomBytes } from 'node:crypto';
import { statSync } from 'node:fs';
import { Draft, patchOf } from '../../base/bson/patch.ts';
import { IMAGES } from '../../base/catalog/canonical.ts';
import { sameBytes } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { someOf } from '../../base/quote.ts';
import { formatBytes } from '../../base/refs/units.ts';
import { isDegraded } from '../../copies/capture.ts';
import { keepsImages, stateAtTip } from '../../copies/compare.ts';
import { capturedCopies, insertCopy } from '../../copies/copy.ts';
import { discard } from '../../copies/lifecycle.ts';
import { branchById } from '../../history/branches.ts';
import { damagedBranch, headProblem } from '../../history/gc/health.ts';
import { allFollowing } from '../../history/sources.ts';
import { getChunk, hashOf, putChunk } from '../../history/store/cas.ts';
import { readCatalog } from '../../upstream/catalog.ts';
import { clusterTimeNow, PATCHES, parseEvent, streamStage } from '../../upstream/change-stream.ts';
import { copyClaims, ORPHANED } from '../../upstream/claims.ts';
import { RawCursor, readAll } from '../../upstream/cursor.ts';
import { Code, explain, ignoring, isCode, REFUSAL_CODES } from '../../upstream/errors.ts';
import { NO_PATCHES_HINT } from '../../upstream/patches.ts';
import { checkPrivileges, PRIVILEGES_HINT } from '../../upstream/privileges.ts';
import { checkTested, isUntested, versionOf } from '../../upstream/versions.ts';
import type { Tilde } from '../tilde.ts';
import { adviceFor } from './advice.ts';
import { freeBytes, oplogHeadroomSeconds, oplogStart } from './resources.ts';
import { proxyProblem } from './status.ts';

interface Check {
  name: string;
  outcome: 'ok' | 'warning' | 'failed';
  detail: string;
  fix: string | null;
}

/** A check returns its detail, or a detail and a fix for a warning. It throws for a failure. */
type Finding = string | [detail: string, fix: string];

const LOW_DISK_BYTES = 2 ** 30;
const FULL_DISK_BYTES = 64 * 2 ** 20;
const SHORT_OPLOG_SECONDS = 6 * 3600;
const NAMES_SHOWN = 20;
/** A router hears from idle shards only every few seconds. */
const EVENT_WAITS = 300;

const hours = (seconds: number) => `${(seconds / 3600).toFixed(1)} hours`;

/** Fails at once if capture is known to have stopped, where the barrier would wait for it. */
async function barrier({ capture }: Pick<Tilde, 'capture'>): Promise<void> {
  const problem = capture.problem();
  if (problem) throw new Error(problem);
  await capture.barrier();
}

async function source({ followers }: Tilde, project: number): Promise<Finding> {
  const started = performance.now();
  await followers.barrier(project);
  const health = followers.health(project);
  if (health?.problem) throw new Error(health.problem);
  return `The last writes of ${health?.source} arrived within ${Math.round(performance.now() - started)} ms.`;
}

async function inScratch(tilde: Tilde, work: (database: string) => Promise<Finding>): Promise<Finding> {
  const scratch = insertCopy(tilde, 0);
  try {
    await tilde.upstream.client.db(scratch.database).collection<{ _id: number }>('c').insertOne({ _id: 1 });
    return await work(scratch.database);
  } finally {
    discard(tilde, scratch);
  }
}

/** Follows one update all the way from the stream to the stored bytes. */
async function updates(tilde: Tilde, database: string): Promise<Finding> {
  const { upstream } = tilde;
  const collection = upstream.client.db(database).collection('c');
  const stored = async () => (await readAll(upstream, database, { find: 'c' }))[0];
  const draft = new Draft(await stored());
  const pipeline = [streamStage(await clusterTimeNow(upstream), PATCHES), { $match: { operationType: 'update' } }];
  await collection.updateOne({}, { $set: { n: 1 } });
  // Idle shards hold an event back for seconds, and a barrier wakes them.
  if (upstream.kind === 'sharded') await barrier(tilde);
  await using cursor = new RawCursor(upstream, database);
  let [event] = (await cursor.open({ aggregate: 'c', pipeline, cursor: {} })).documents;
  for (let waits = 0; !event && waits < EVENT_WAITS; waits++)
    [event] = (await cursor.more({ maxTimeMS: 50 })).documents;
  const { id, update } = event ? parseEvent(event) : {};
  const patch = id && update && patchOf(id, update);
  if (!patch || !draft.apply(patch) || !sameBytes(draft.image(), await stored()))
    throw new Error('The change stream did not show an update as the oplog holds it.');
  const { compared, mismatches } = tilde.capture.audited();
  return mismatches > 0
    ? [
        `Since the start, history has differed from MongoDB ${mismatches} times.`,
        "`tilde status` shows the gaps. Report this with the server's log.",
      ]
    : `An update's difference gave the stored bytes, and so did a sample of ${compared} documents.`;
}

async function images({ journal, history, upstream }: Tilde): Promise<Finding> {
  const names: string[] = [];
  for (const copy of capturedCopies(journal)) {
    const branch = branchById(journal, copy.branch);
    if (!branch.keptImages) continue;
    using state = stateAtTip(history, branch.id);
    for (const actual of (await readCatalog(upstream, copy.database)).values())
      if (keepsImages(branch, state.catalog.get(actual.name), actual)) names.push(`${branch.alias}.${actual.name}`);
  }
  if (names.length === 0) return 'No collection has images that an earlier Tilde turned on.';
  return [
    `Tilde no longer needs the images of ${someOf(names, NAMES_SHOWN)}. They make MongoDB store a whole document for each update and delete.`,
    `Unless a change stream of yours reads them, run on each: db.runCommand({collMod: NAME, ${IMAGES}: {enabled: false}})`,
  ];
}

async function oplog(tilde: Pick<Tilde, 'journal' | 'upstream'>): Promise<Finding> {
  const oldest = await oplogStart(tilde).catch(ignoring(...REFUSAL_CODES));
  if (!oldest) {
    const why = tilde.upstream.kind === 'sharded' ? 'A router does not show it.' : "Tilde's user may not read it.";
    return [why, (await adviceFor(tilde.upstream)).seeOplog];
  }
  const seconds = await oplogHeadroomSeconds(tilde);
  if (seconds === undefined) return 'It has dropped nothing yet.';
  const detail = `It reaches ${hours(seconds)} behind capture. Tilde can be stopped for about that long without a gap.`;
  return seconds < SHORT_OPLOG_SECONDS ? [detail, (await adviceFor(tilde.upstream)).enlargeOplog] : detail;
}

async function projects({ owners }: Pick<Tilde, 'owners'>): Promise<Finding> {
  const unowned = await owners.findUnowned('now');
  const [first, ...more] = unowned;
  if (!first) return 'Each on this deployment has a running server.';
  return [
    `No running server owns ${unowned.map(({ name }) => name).join(', ')}.`,
    more.length > 0 ? `For ${first.name}: ${first.fix} \`tilde status\` has the steps for the others.` : first.fix,
  ];
}

async function nodes({ cluster }: Pick<Tilde, 'cluster'>): Promise<Finding> {
  if (!cluster) return 'This is a single server, which has no standby.';
  const { name, problem, nodes: all } = await cluster.status();
  const running = all.filter(({ state }) => state !== 'gone');
  const [unwell, ...more] = running.filter(({ state }) => state !== 'ok');
  if (unwell?.role === 'leader' && unwell.state === 'behind')
    throw new TildeError(
      'STORE_UNAVAILABLE',
      `The leader cannot write its replica. ${unwell.problem}`,
      unwell.fix ?? '',
    );
  if (unwell) {
    const others = more.length > 0 ? ` \`tilde cluster status\` shows ${more.length} more.` : '';
    return [`The ${unwell.role} at ${unwell.admin} is ${unwell.state}. ${unwell.problem}`, `${unwell.fix}${others}`];
  }
  if (problem) return [problem, 'See: tilde cluster status'];
  const releases = [...new Set(running.map(({ version }) => version))];
  if (releases.length > 1)
    return [`The nodes run the releases ${releases.join(', ')}.`, 'Upgrade the older ones. See: tilde cluster status'];
  return `All ${running.length} nodes of ${name} are connected and current.`;
}

function checksOf(tilde: Tilde): [name: string, fix: string, run: () => Finding | Promise<Finding>][] {
  const { journal, history, upstream, roles, settings } = tilde;
  return [
    [
      'topology',
      'Check --upstream, and that the deployment has a primary.',
      async () => {
        if (!upstream.isReachable) throw new Error(`No member of ${upstream.shown} that takes writes is in reach.`);
        await upstream.describe();
        return `${upstream.shown} is a ${upstream.kind === 'sharded' ? 'sharded cluster' : 'replica set'}, at ${upstream.hosts.join(', ')}.`;
      },
    ],
    [
      'proxy',
      "Check that this machine reaches each member by the name that the deployment gives it, with --upstream's options.",
      async () => {
        const problem = await proxyProblem(tilde);
        if (problem) throw new Error(problem);
        return 'It reaches a member that takes writes.';
      },
    ],
    [
      'version',
      'Upgrade Tilde, or accept the risk with --allow-untested-mongodb.',
      () => {
        checkTested(upstream, settings.allowUntestedMongodb);
        const detail = `MongoDB ${versionOf(upstream)}`;
        return isUntested(upstream)
          ? [`${detail}, which is untested.`, 'Upgrade Tilde. Until then, run `tilde verify` often.']
          : `${detail}.`;
      },
    ],
    [
      'privileges',
      PRIVILEGES_HINT,
      async () => {
        if (!roles.needed) return 'The upstream demands no login.';
        await checkPrivileges(upstream);
        return roles.refusal
          ? [`${roles.refusal}, so sandboxes get no users.`, (await adviceFor(upstream)).allowUsers]
          : "Tilde's user has all that it needs.";
      },
    ],
    ['cluster', 'See: tilde cluster status', () => nodes(tilde)],
    [
      'capture',
      'See `tilde status` and the log.',
      async () => {
        const started = performance.now();
        await barrier(tilde);
        const degraded = capturedCopies(journal).find(({ branch }) => isDegraded(tilde, branch));
        const alias = degraded && branchById(journal, degraded.branch).alias;
        return alias
          ? [`${alias} is degraded.`, `See: tilde status ${alias}`]
          : `A marker came back in ${Math.round(performance.now() - started)} ms.`;
      },
    ],
    ...allFollowing(journal).map(({ project, name }): [string, string, () => Promise<Finding>] => [
      `source of ${name}`,
      `See: tilde status ${name}~main`,
      () => source(tilde, project),
    ]),
    ['updates', NO_PATCHES_HINT, () => inScratch(tilde, (database) => updates(tilde, database))],
    ['images', 'Check --upstream.', () => images(tilde)],
    [
      'transactions',
      'Use a replica set with the WiredTiger engine, and no arbiter that blocks majority writes.',
      () =>
        inScratch(tilde, async (database) => {
          await using session = upstream.client.startSession();
          await session.withTransaction(() => upstream.client.db(database).collection('c').deleteOne({}, { session }));
          return 'One committed.';
        }),
    ],
    ['oplog', 'Check --upstream.', () => oplog(tilde)],
    [
      'history',
      '`tilde verify` names all that is lost. Fork a position that can be read, or restore a backup.',
      () => {
        const damaged = damagedBranch(journal);
        if (damaged) throw new Error(headProblem(journal, damaged));
        return "Each branch's head has the history that it needs.";
      },
    ],
    [
      'disk space',
      'Make room. `tilde gc` with a shorter --retention can, but needs a little itself.',
      () => {
        const free = freeBytes(settings.stateDir);
        if (free < FULL_DISK_BYTES) throw new Error(`Only ${formatBytes(free)} are free.`);
        return free < LOW_DISK_BYTES
          ? [`${formatBytes(free)} are free.`, 'Make room, or give each project --max-bytes.']
          : `${formatBytes(free)} are free.`;
      },
    ],
    [
      'chunk store',
      'Check --store and its credentials.',
      async () => {
        using turn = await history.turns.add();
        const bytes = randomBytes(1024);
        await putChunk(history.store, hashOf(bytes), bytes);
        await getChunk(history.store, hashOf(bytes), { fresh: true });
        await history.store.delete(hashOf(bytes));
        turn.finished();
        return 'A chunk was written, read and deleted.';
      },
    ],
    ['projects', 'Check --upstream.', () => projects(tilde)],
    [
      'state directory',
      'Stop the server, and check what has happened to that directory.',
      async () => {
        statSync(journal.db.name);
        if (statSync(settings.stateDir).mode & 0o077)
          return [`Others can read ${settings.stateDir}.`, 'Give it the mode 0700.'];
        const orphans = await copyClaims(upstream).find({ installation: ORPHANED }).toArray();
        const list = orphans.map(({ _id, alias }) => `${_id} (${alias})`).join(', ');
        return list
          ? [
              `These databases are newer than the backup that was restored: ${list}.`,
              'Import or drop them, and delete their documents from tilde_meta.copies.',
            ]
          : settings.stateDir;
      },
    ],
  ];
}

export async function diagnose(tilde: Tilde): Promise<{ ok: boolean; checks: Check[] }> {
  const checks: Check[] = [];
  const local = new Set(['history', 'disk space', 'chunk store']);
  for (const [name, fix, run] of checksOf(tilde)) {
    // Without MongoDB or the replica, the checks that need it are skipped, since each would wait for the same time-out.
    const isStalled = checks.some(
      (check) => check.outcome === 'failed' && ['topology', 'cluster'].includes(check.name),
    );
    if (isStalled && !local.has(name)) continue;
    try {
      const finding = await run();
      checks.push(
        typeof finding === 'string'
          ? { name, outcome: 'ok', detail: finding, fix: null }
          : { name, outcome: 'warning', detail: finding[0], fix: finding[1] },
      );
    } catch (error) {
      const { code, message, hint } = explain(error);
      checks.push({
        name,
        outcome: 'failed',
        detail: message,
        fix: name === 'cluster' || code === 'DISK_FULL' || isCode(error, Code.notAllowedOnAtlas) ? hint : fix,
      });
    }
  }
  return { ok: checks.every(({ outcome }) => outcome !== 'failed'), checks };
}
