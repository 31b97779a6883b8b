import { TildeError } from '../../base/errors.ts';
import type { Words } from '../../base/masks/fakes.ts';
import { readMask } from '../../base/masks/file.ts';
import type { Project } from '../../history/projects.ts';
import { maskOf } from '../../history/records/masks.ts';
import { keyFileOf, openSecret } from '../../upstream/secrets.ts';
import type { Tilde } from '../tilde.ts';
import { MaskSieve } from './masked.ts';
import { KEEP_ALL, type Sieve } from './sieve.ts';

export const MASK_SECRET = 'mask';

/** Asked before a first copy, and whenever following starts again. If it throws, the project is degraded. */
export async function sieveOf(tilde: Tilde, project: Project): Promise<Sieve> {
  const mask = maskOf(tilde.journal, project.id);
  if (!mask) return KEEP_ALL;
  const key = await openSecret(tilde, project, MASK_SECRET);
  if (!key) {
    // Under a new key, no value would equal those that are stored.
    const hint = `Put back the ${keyFileOf(tilde)} that it was created with, or delete the project and create it anew.`;
    throw new TildeError('NOT_FOUND', `The key of the mask of ${project.name} is missing.`, hint);
  }
  return new MaskSieve(readMask(mask.text), key, JSON.parse(mask.words) as Words);
}
