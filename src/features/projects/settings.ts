import type { Task } from '../../base/async/task.ts';
import { parseBytes, parseDurationMs } from '../../base/refs/units.ts';
import { tendSpares } from '../../copies/spares.ts';
import { type Project, projectById, saveSettings } from '../../history/projects.ts';
import { changeSource, type SourceRequest } from '../sources/manage.ts';
import type { Tilde } from '../tilde.ts';

interface RetentionRequest {
  retention?: string | undefined;
  /** A budget of 0 means that there is no budget. */
  maxBytes?: string | number | undefined;
}

/** Only the settings that the request gives. */
export const retentionIn = ({ retention, maxBytes }: RetentionRequest): Partial<Project> => ({
  ...(retention !== undefined && { retentionMs: parseDurationMs(retention) }),
  ...(maxBytes !== undefined && { maxBytes: parseBytes(maxBytes) || null }),
});

/** If the spares cannot be built, their number and the retention stay as they were. */
export async function changeSettings(
  tilde: Tilde,
  project: Project,
  request: SourceRequest & RetentionRequest & { spares?: number | undefined },
  task: Task,
): Promise<Project> {
  const { journal, capture } = tilde;
  // Another call may change other settings during each wait here.
  const current = () => projectById(journal, project.id);
  const save = (changed: Partial<Project>) => saveSettings(journal, { ...current(), ...changed });
  const retention = retentionIn(request);
  await changeSource(tilde, project, request, task);
  if (request.spares !== undefined) {
    const { spares } = current();
    save({ spares: request.spares });
    try {
      await capture.barrier();
      await tendSpares(tilde, project.id, task, true);
    } catch (error) {
      save({ spares });
      throw error;
    }
  }
  save(retention);
  return current();
}
