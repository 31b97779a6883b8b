import { z } from 'zod';
import { TildeError } from '../../base/errors.ts';
import { checkName } from '../../base/refs/reference.ts';
import { parseBytes, parseDurationMs } from '../../base/refs/units.ts';
import { checkout } from '../../copies/checkout.ts';
import { capturedCopies } from '../../copies/copy.ts';
import { tendSpares } from '../../copies/spares.ts';
import { adopt, checkAdoptable } from '../../features/projects/adopt.ts';
import { collect } from '../../features/projects/collect.ts';
import { importDatabase } from '../../features/projects/import.ts';
import { createProject, deleteProject, finishRemovals } from '../../features/projects/lifecycle.ts';
import type { Tilde } from '../../features/tilde.ts';
import { uriOf } from '../../features/uri.ts';
import { MAIN } from '../../history/branches.ts';
import { type Project, projectById, projectNamed } from '../../history/projects.ts';
import type { projectOperations } from '../table/projects.ts';
import { decodeCursor, type Handlers, instant, pageOf } from './handler.ts';

function describe(tilde: Tilde, { name, adopted, spares, retentionMs, maxBytes, createdAt }: Project) {
  const alias = `${name}~${MAIN}`;
  return {
    name,
    alias,
    uri: uriOf(tilde, alias),
    adopted,
    spares,
    retentionSeconds: retentionMs / 1000,
    maxBytes,
    createdAt: instant(createdAt),
  };
}

const named = ({ journal }: Tilde, name: string) => projectNamed(journal, checkName('project', name));

/** A budget of 0 is none. */
function policyOf(
  project: Project,
  { retention, maxBytes }: { retention?: string | undefined; maxBytes?: string | number | undefined },
) {
  return {
    retentionMs: retention === undefined ? project.retentionMs : parseDurationMs(retention),
    maxBytes: maxBytes === undefined ? project.maxBytes : parseBytes(maxBytes) || null,
  };
}

export const projectHandlers: Handlers<keyof typeof projectOperations> = {
  async 'project.create'(tilde, input, run) {
    const name = checkName('project', input.name);
    const [database, uri] = [input.adopt?.trim(), input.import?.trim()];
    if (database !== undefined && uri !== undefined) {
      throw new TildeError(
        'INVALID_ARGUMENT',
        'A project cannot both adopt and import.',
        'Give one of --adopt and --import.',
      );
    }
    // An earlier attempt that was cut short may still hold the name or the database.
    await finishRemovals(tilde, (old) => old.name.toLowerCase() === name.toLowerCase() || old.adopted === database);
    if (database !== undefined) await checkAdoptable(tilde, database);
    let warnings: string[] = [];
    const project = await createProject(tilde, name, database ?? null, async (main) => {
      if (uri !== undefined) warnings = await importDatabase(tilde, main, uri, run);
      if (database !== undefined) warnings = await adopt(tilde, main, database, run);
      else await checkout(tilde, main, run);
    });
    return { ...describe(tilde, project), warnings };
  },

  'project.list'(tilde, { limit, cursor }) {
    const sql = "SELECT * FROM projects WHERE stage = 'ready' AND name > ? ORDER BY name LIMIT ?";
    const found = tilde.journal.all<Project>(sql, decodeCursor(cursor, z.string()) ?? '', limit + 1);
    const { rows, next } = pageOf(found, limit, ({ name }) => name);
    return { projects: rows.map((project) => describe(tilde, project)), next };
  },

  async 'project.set'(tilde, input, run) {
    const { journal } = tilde;
    const project = named(tilde, input.name);
    const { retentionMs, maxBytes } = policyOf(project, input);
    const sql = 'UPDATE projects SET spares = ?, retentionMs = ?, maxBytes = ? WHERE id = ?';
    journal.run(sql, input.spares ?? project.spares, retentionMs, maxBytes, project.id);
    if (input.spares !== undefined) {
      try {
        await tilde.capture.barrier();
        await tendSpares(tilde, project.id, run, true);
      } catch (error) {
        journal.run(sql, project.spares, project.retentionMs, project.maxBytes, project.id);
        throw error;
      }
    }
    return describe(tilde, projectById(journal, project.id));
  },

  async 'project.delete'(tilde, { name, yes }) {
    const project = named(tilde, name);
    if (!yes) {
      const message = `Deleting ${project.name} destroys all its branches and history, and has no inverse.`;
      throw new TildeError('CONFIRMATION_REQUIRED', message, 'Repeat it with --yes.');
    }
    return { name: project.name, branches: await deleteProject(tilde, project) };
  },

  async gc(tilde, input, run) {
    const project = named(tilde, input.project);
    const policy = { ...policyOf(project, input), dryRun: input.dryRun ?? false };
    const live = capturedCopies(tilde.journal).flatMap((copy) => (copy.project === project.id ? copy.branch : []));
    // GC is how a full disk gets room again, so it must not need capture.
    if (tilde.capture.problem() === null) await tilde.capture.barrier(live);
    const { floors, ...result } = await collect(tilde, project.id, policy, run);
    return {
      project: project.name,
      dryRun: policy.dryRun,
      ...result,
      floors: floors.map(({ branch, lsn }) => ({ alias: branch.alias, lsn })),
    };
  },
};
