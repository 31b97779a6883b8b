import type { Task } from '../../base/async/task.ts';
import { parseBytes, parseDurationMs } from '../../base/refs/units.ts';
import type { Parts } from '../../copies/parts.ts';
import { tendSpares } from '../../copies/spares.ts';
import { type Project, projectById, saveSettings } from '../../history/projects.ts';

export interface RetentionRequest {
  retention?: string | undefined;
  /** A budget of 0 means that there is no budget. */
  maxBytes?: string | number | undefined;
}

/** What the request leaves out stays as the project has it. */
export const retentionOf = (project: Project, { retention, maxBytes }: RetentionRequest) => ({
  retentionMs: retention === undefined ? project.retentionMs : parseDurationMs(retention),
  maxBytes: maxBytes === undefined ? project.maxBytes : parseBytes(maxBytes) || null,
});

/** If the spares cannot be built, no setting changes. */
export async function changeSettings(
  parts: Parts,
  project: Project,
  request: RetentionRequest & { spares?: number | undefined },
  task: Task,
): Promise<Project> {
  const { journal, capture } = parts;
  saveSettings(journal, { ...project, ...retentionOf(project, request), spares: request.spares ?? project.spares });
  if (request.spares !== undefined) {
    try {
      await capture.barrier();
      await tendSpares(parts, project.id, task, true);
    } catch (error) {
      saveSettings(journal, project);
      throw error;
    }
  }
  return projectById(journal, project.id);
}
