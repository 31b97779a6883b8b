// The rest of Tilde, as the proxy is handed it.
import type { ProxyHost } from '../../proxy/contract.ts';
import { hasCode, TildeError } from '../base/errors.ts';
import { parseReference } from '../base/refs/reference.ts';
import { checkout } from '../copies/checkout.ts';
import { backgroundTask } from '../copies/parts.ts';
import { servePast } from '../copies/past.ts';
import { locate } from '../features/branches/locate.ts';
import type { Tilde } from '../features/tilde.ts';
import { branchNamed, reload } from '../history/branches.ts';
import { gapError, openGaps } from '../history/gaps.ts';
import { lsnAt } from '../history/positions.ts';
import { findProject } from '../history/projects.ts';
import { foreignProject, projectClaims } from '../upstream/claims.ts';
import { explain } from '../upstream/errors.ts';

async function resolve(tilde: Tilde, name: string): Promise<void> {
  const { journal, history, upstream, settings } = tilde;
  const reference = parseReference(
    settings.maps.find(({ database }) => database.toLowerCase() === name)?.alias ?? name,
  );
  if (!findProject(journal, reference.project)) {
    const claim = await projectClaims(upstream).findOne({ _id: reference.project.toLowerCase() });
    if (claim) throw await foreignProject(upstream, claim);
  }
  const branch = branchNamed(journal, reference);
  if (reference.at.kind === 'head') {
    await checkout(tilde, branch, backgroundTask(tilde), name);
    return;
  }
  if (name.endsWith(':now'))
    throw new TildeError('INVALID_REFERENCE', 'A database name cannot follow the present.', `Use ${branch.alias}.`);
  const { at, position } = await locate(tilde, reference);
  await servePast(tilde, branch.project, name, () => {
    const now = reload(journal, branch);
    return at.kind === 'pin' ? { branch: now.id, lsn: lsnAt(history, now, at) } : position;
  });
}

async function barrier({ journal, capture }: Tilde, databases: string[], writtenAt?: bigint) {
  const sql = "SELECT branch FROM copies WHERE database = ? AND role IN ('settling', 'live')";
  const branches = databases.flatMap((database) => journal.column<number>(sql, database));
  const reached = await capture.barrier(branches, writtenAt);
  const [gap] = branches.flatMap((branch) => openGaps(journal, branch));
  if (gap) throw gapError(journal, gap);
  return reached;
}

function aliases({ journal, settings }: Tilde) {
  const all = journal.all<{ alias: string; database: string | null }>(
    `SELECT p.name || '~' || b.name AS alias, c.database FROM projects p JOIN branches b ON b.project = p.id AND b.deleted = 0
     LEFT JOIN copies c ON c.branch = b.id AND c.role IN ('settling', 'live') WHERE p.stage = 'ready'`,
  );
  const mapped = settings.maps.flatMap(({ database: alias, alias: target }) => {
    const { project, branch, at } = parseReference(target);
    const found = all.find((each) => each.alias.toLowerCase() === `${project}~${branch}`.toLowerCase());
    return found ? { alias, database: at.kind === 'head' ? found.database : null } : [];
  });
  return [...all, ...mapped];
}

/** The proxy listens before the server is whole, so each call first waits for that. */
export function proxyHost(started: Promise<Tilde>, rest: Pick<ProxyHost, 'command' | 'log' | 'failed'>): ProxyHost {
  const guarded =
    <Arguments extends unknown[], Result>(work: (tilde: Tilde, ...rest: Arguments) => Result | Promise<Result>) =>
    async (...parameters: Arguments) => {
      const tilde = await started;
      try {
        return await work(tilde, ...parameters);
      } catch (cause) {
        const error = explain(cause);
        if (hasCode(error, 'INTERNAL', 'CORRUPT')) tilde.log.error({ err: cause }, 'A command could not be routed');
        throw error;
      }
    };
  const holding = (tilde: Tilde, name: string) => tilde.history.roots.during(() => resolve(tilde, name));
  return { ...rest, resolve: guarded(holding), barrier: guarded(barrier), aliases: guarded(aliases) };
}
