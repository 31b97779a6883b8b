// Whether a deployment shows updates as its oplog holds them.
import { TildeError } from '../base/errors.ts';
import { clusterTimeNow, OPTION_REFUSED_CODES, PATCHES, streamStage } from './change-stream.ts';
import type { Upstream } from './connection.ts';
import { RawCursor } from './cursor.ts';
import { isCode } from './errors.ts';

export const NO_PATCHES_HINT =
  'Use MongoDB itself, with no Stable API version in --upstream. Tilde 0.1.0 does not need that option.';

/** Opens a stream as capture will, and reads nothing from it. */
export async function checkShowsPatches(upstream: Upstream): Promise<void> {
  const stage = streamStage(await clusterTimeNow(upstream), { allChangesForCluster: true, ...PATCHES });
  await using cursor = new RawCursor(upstream, 'admin');
  try {
    await cursor.open({ aggregate: 1, pipeline: [stage], cursor: { batchSize: 0 } });
  } catch (cause) {
    if (!isCode(cause, ...OPTION_REFUSED_CODES)) throw cause;
    throw new TildeError(
      'STARTUP_FAILED',
      `${upstream.shown} refuses a change stream with showRawUpdateDescription, by which Tilde captures updates: ${cause.message}`,
      `The state directory is as it was. ${NO_PATCHES_HINT}`,
      { cause },
    );
  }
}
