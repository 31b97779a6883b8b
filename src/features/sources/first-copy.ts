// Gives a new project's `main` what a source holds, as a snapshot.
import type { Task } from '../../base/async/task.ts';
import type { Definition } from '../../base/catalog/collection.ts';
import { isTooLong, whyTooLong } from '../../base/catalog/names.ts';
import { TildeError } from '../../base/errors.ts';
import { Preload } from '../../copies/preload.ts';
import { type Branch, reload } from '../../history/branches.ts';
import { logOrigin } from '../../history/branching/origin.ts';
import { writeSnapshot } from '../../history/documents/snapshots.ts';
import { projectById } from '../../history/projects.ts';
import { ANOTHER_PROJECT, insertFollowing } from '../../history/sources.ts';
import { isRejection } from '../../upstream/errors.ts';
import { sealSecret } from '../../upstream/secrets.ts';
import type { Tilde } from '../tilde.ts';
import { identityOf } from './identity.ts';
import { Reading, type ReadingParts } from './reading.ts';
import { sieveOf } from './sieve-of.ts';
import {
  BranchSource,
  checkFollowable,
  type DatabaseSource,
  openSource,
  SOURCE_SECRET,
  type Source,
  saidBy,
  unreadable,
} from './source.ts';
import { after, encodeMark, latestTime, Tail } from './tail.ts';

/** How often a scan is tried. It must start again if a collection is created, changed or dropped on the source. */
const TRIES = 3;

/** Why the source cannot say what is written to it, if it cannot. */
export async function whyNoStream(source: DatabaseSource, signal: AbortSignal): Promise<string | undefined> {
  if (source.upstream.kind === 'standalone') return 'it is a standalone server';
  try {
    await using tail = new Tail(source, after(await latestTime(source, signal)), signal);
    await tail.next(true);
    return undefined;
  } catch (error) {
    if (!isRejection(error)) throw error;
    return saidBy(error);
  }
}

export function noStream(why: string): TildeError {
  const message = `The source cannot be followed, since it gives no change stream: ${why}.`;
  const hint = 'Name a replica set or a sharded cluster, as a user with the role read. Or copy it once with --import.';
  return new TildeError('UNSUPPORTED', message, hint);
}

/** Returns the moment that was copied, or undefined if the source's catalog changed meanwhile. */
async function copy(tilde: Tilde, main: Branch, parts: ReadingParts): Promise<bigint | undefined> {
  const { history, source } = parts;
  const check = (definitions: Definition[]) => {
    if (definitions.length === 0 && !(source instanceof BranchSource)) {
      const message = `The source has no collection in ${source.database}.`;
      throw new TildeError('NOT_FOUND', message, "Check the database's name in the URI.");
    }
    const long = definitions.find(({ name }) => isTooLong(name));
    if (long) throw new TildeError('LIMIT_EXCEEDED', whyTooLong(long.name), 'Rename it in the source, and try again.');
  };
  await using preload = new Preload(tilde, main.project, parts);
  await using reading = new Reading({ ...parts, preload });
  if (!(await reading.read(check))) return undefined;
  preload.startIndexes();
  const detail = source instanceof BranchSource ? ANOTHER_PROJECT : source.shown;
  const { collections, start } = logOrigin(history, main, reading.definitions, 'import', detail);
  const contents = collections.map((collection) => ({ collection, source: () => reading.documents(collection.name) }));
  const position = { branch: main.id, lsn: start };
  await writeSnapshot(history, position, contents, parts);
  await preload.keepAt(position);
  return reading.time;
}

interface Copying {
  /** It also records what following needs. */
  follows: boolean;
  /** Runs once the source is open, before the project's sieve is asked for. Returns warnings. */
  prepare?: ((source: Source) => Promise<string[]>) | undefined;
}

/** Returns warnings. */
export async function copySource(tilde: Tilde, main: Branch, given: string, { follows, prepare }: Copying, task: Task) {
  const { journal, history } = tilde;
  const { signal, progress } = task;
  const project = projectById(journal, main.project);
  if (follows) checkFollowable(given);
  await using source = await openSource(tilde, given, signal);
  const warnings = new Set<string>();
  const warn = (warning: string) => warnings.add(warning);
  const isBranch = source instanceof BranchSource;
  const work = async () => {
    for (const warning of (await prepare?.(source)) ?? []) warn(warning);
    const sieve = await sieveOf(tilde, project);
    const why = isBranch ? undefined : await whyNoStream(source, signal);
    if (why && follows) throw noStream(why);
    if (why)
      warn(
        `The source has no change stream (${why}), so the copy is consistent only if nothing wrote to it meanwhile.`,
      );
    for (let attempt = 0; attempt < TRIES; attempt++) {
      const time = await copy(tilde, main, { history, source, sieve, signal, progress, warn, streams: !why });
      if (time !== undefined) return { time, identity: isBranch || !follows ? '' : await identityOf(source) };
    }
    const message = `The collections of the source changed during each of ${TRIES} scans.`;
    throw new TildeError('CONFLICT', message, 'Try again when no migration is running.');
  };
  const { time, identity } = await work().catch((error: unknown) => {
    signal.throwIfAborted();
    throw unreadable(source.shown, error);
  });
  if (follows) {
    if (!isBranch) await sealSecret(tilde, project, SOURCE_SECRET, Buffer.from(given));
    insertFollowing(journal, {
      ...{ project: project.id, main: main.id, shown: source.shown, identity, currentAt: history.now() },
      branch: isBranch ? reload(journal, source.branch).id : null,
      place: isBranch ? String(time) : encodeMark(after(time)),
    });
  }
  return [...warnings];
}
