import { z } from 'zod';
import { TildeError } from '../../base/errors.ts';
import { projectOf } from '../../features/branches/locate.ts';
import { uriForAdopted } from '../../features/projects/adopted-login.ts';
import { collectNow } from '../../features/projects/collect.ts';
import { createProject } from '../../features/projects/create.ts';
import { deleteProject } from '../../features/projects/lifecycle.ts';
import { changeSettings, retentionIn } from '../../features/projects/settings.ts';
import { detachProject } from '../../features/sources/manage.ts';
import type { Tilde } from '../../features/tilde.ts';
import { type Addressed, uriOf } from '../../features/uri.ts';
import { MAIN } from '../../history/branches.ts';
import { type Project, readyProjectsAfter } from '../../history/projects.ts';
import type { projectOperations } from '../table/projects.ts';
import { decodeCursor, type Handlers, instant, pageOf } from './handler.ts';

function describe(
  tilde: Addressed & Pick<Tilde, 'followers'>,
  { id, name, adopted, spares, retentionMs, maxBytes, createdAt }: Project,
) {
  const alias = `${name}~${MAIN}`;
  return {
    name,
    alias,
    uri: uriOf(tilde, alias),
    adopted,
    following: tilde.followers.health(id) ?? null,
    spares,
    retentionSeconds: retentionMs / 1000,
    maxBytes,
    createdAt: instant(createdAt),
  };
}

export const projectHandlers: Handlers<keyof typeof projectOperations> = {
  async 'project.create'(tilde, input, run) {
    const { project, warnings } = await createProject(tilde, input, run);
    const created = describe(tilde, project);
    if (project.adopted === null) return { ...created, warnings };
    const login = await uriForAdopted(tilde, project.adopted, created.uri);
    return { ...created, uri: login.uri, warnings: [...warnings, ...login.warnings] };
  },

  'project.list'(tilde, { limit, cursor }) {
    const found = readyProjectsAfter(tilde.journal, decodeCursor(cursor, z.string()) ?? '', limit + 1);
    const { rows, next } = pageOf(found, limit, ({ name }) => name);
    return { projects: rows.map((project) => describe(tilde, project)), next };
  },

  'project.set': async (tilde, input, run) =>
    describe(tilde, await changeSettings(tilde, projectOf(tilde, input.name), input, run)),

  async 'project.detach'(tilde, { name }) {
    const project = projectOf(tilde, name);
    return { name: project.name, ...(await detachProject(tilde, project)) };
  },

  async 'project.delete'(tilde, { name, yes }) {
    const project = projectOf(tilde, name);
    if (!yes) {
      const message = `Deleting ${project.name} destroys all its branches and history, and has no inverse.`;
      throw new TildeError('CONFIRMATION_REQUIRED', message, 'Repeat it with --yes.');
    }
    return { name: project.name, branches: await deleteProject(tilde, project) };
  },

  async gc(tilde, input, run) {
    const project = projectOf(tilde, input.project);
    const policy = { ...project, ...retentionIn(input), dryRun: input.dryRun ?? false };
    const { floors, ...result } = await collectNow(tilde, project.id, policy, run);
    return {
      project: project.name,
      dryRun: policy.dryRun,
      ...result,
      floors: floors.map(({ branch, lsn }) => ({ alias: branch.alias, lsn })),
    };
  },
};
