import type { Task } from '../../base/async/task.ts';
import { TildeError } from '../../base/errors.ts';
import { checkName } from '../../base/refs/reference.ts';
import { checkout } from '../../copies/checkout.ts';
import type { Tilde } from '../tilde.ts';
import { adopt, checkAdoptable } from './adopt.ts';
import { importDatabase } from './import.ts';
import { buildProject, finishRemovals } from './lifecycle.ts';

interface ProjectRequest {
  name: string;
  adopt?: string | undefined;
  import?: string | undefined;
}

export async function createProject(tilde: Tilde, request: ProjectRequest, task: Task) {
  const name = checkName('project', request.name);
  const [database, uri] = [request.adopt?.trim(), request.import?.trim()];
  if (database !== undefined && uri !== undefined)
    throw new TildeError(
      'INVALID_ARGUMENT',
      'A project cannot both adopt and import.',
      'Give one of --adopt and --import.',
    );
  // An earlier attempt that was cut short may still hold the name or the database.
  await finishRemovals(tilde, (old) => old.name.toLowerCase() === name.toLowerCase() || old.adopted === database);
  if (database !== undefined) await checkAdoptable(tilde, database);
  let warnings: string[] = [];
  const project = await buildProject(tilde, name, database ?? null, async (main) => {
    if (uri !== undefined) warnings = await importDatabase(tilde, main, uri, task);
    if (database !== undefined) warnings = await adopt(tilde, main, database, task);
    else await checkout(tilde, main, task);
  });
  return { project, warnings };
}
