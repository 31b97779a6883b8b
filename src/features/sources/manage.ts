// Changing a project's source, and leaving it.

import type { Task } from '../../base/async/task.ts';
import { TildeError } from '../../base/errors.ts';
import { retireMirror } from '../../copies/mirror.ts';
import { branchById } from '../../history/branches.ts';
import { gapError, openGap, openGaps } from '../../history/gaps.ts';
import type { Journal } from '../../history/journal/journal.ts';
import type { Project } from '../../history/projects.ts';
import { isInSight } from '../../history/sight.ts';
import { deleteFollowing, type Following, followingOf, sourceShown, updateFollowing } from '../../history/sources.ts';
import { appendTo } from '../../history/writer.ts';
import { forgetSecrets, sealSecret } from '../../upstream/secrets.ts';
import type { Tilde } from '../tilde.ts';
import { noStream, whyNoStream } from './first-copy.ts';
import { checkSameSource, identityOf } from './identity.ts';
import { settleFromStream } from './leftovers.ts';
import { DatabaseSource, SOURCE_SECRET, unreadable } from './source.ts';
import { after, encodeMark } from './tail.ts';

function followingIn(journal: Journal, { id, name }: Project): Following {
  const following = followingOf(journal, id);
  if (following) return following;
  const hint = 'A project gets its source when it is made: tilde project create NAME --follow SOURCE';
  throw new TildeError('INVALID_ARGUMENT', `${name} follows no source.`, hint);
}

export interface SourceRequest {
  source?: string | undefined;
  rescan?: boolean | undefined;
  stale?: Following['stale'] | undefined;
}

async function tryUri(tilde: Tilde, following: Following, uri: string, mayDiffer: boolean, { signal }: Task) {
  if (following.branch !== null) {
    const message = `${following.name} follows ${sourceShown(tilde.journal, following)}, which needs no URI.`;
    throw new TildeError('INVALID_ARGUMENT', message, 'To follow something else, create another project.');
  }
  // That is as good as creating a project: the server may reach databases that the caller cannot, such as other projects'.
  if (mayDiffer && !isInSight(null)) {
    const message = `A token for some projects only cannot turn ${following.name} to another database.`;
    throw new TildeError('FORBIDDEN', message, 'Leave out --rescan, or ask an admin of the whole server.');
  }
  await using source = await DatabaseSource.open(uri, tilde.settings.allowUntestedMongodb, signal);
  try {
    const why = await whyNoStream(source, signal);
    if (why) throw noStream(why);
    const hint = `Check the URI. To make ${following.name}~main equal to that database all the same, add --rescan.`;
    if (!mayDiffer) await checkSameSource(following, source, hint);
    return { shown: source.shown, identity: await identityOf(source) };
  } catch (error) {
    throw unreadable(source.shown, error);
  }
}

/** Nothing changes unless a new URI has been seen to work. */
export async function changeSource(tilde: Tilde, project: Project, request: SourceRequest, task: Task): Promise<void> {
  const { journal, history, followers } = tilde;
  const { source: uri, rescan = false, stale } = request;
  if (uri === undefined && !rescan && !stale) return;
  const following = followingIn(journal, project);
  const found = uri === undefined ? undefined : await tryUri(tilde, following, uri, rescan, task);
  if (stale) updateFollowing(journal, project.id, { stale });
  if (uri === undefined && !rescan) return;
  using _paused = await followers.pause(project.id);
  const { main, branch } = followingIn(journal, project);
  // The gap comes first, so that after a crash no other database's stream is taken for the rest of this one's.
  if (rescan) {
    appendTo(history, main, (writer) => {
      openGap(journal, writer, null, 'a rescan was asked for');
      writer.publish();
      if (branch === null) updateFollowing(journal, project.id, { place: encodeMark(after(0n)) });
    });
  }
  if (uri !== undefined) await sealSecret(tilde, project, SOURCE_SECRET, Buffer.from(uri));
  if (found) updateFollowing(journal, project.id, found);
}

/** `main` keeps what has arrived, and is an ordinary branch from then on. */
export async function detachProject(tilde: Tilde, project: Project) {
  const { journal, history, followers, upstream } = tilde;
  const following = followingIn(journal, project);
  const { main } = following;
  const warnings: string[] = [];
  // A write-back needs the stream until it has ended.
  using _lock = await tilde.locks.branch.acquire(main);
  await followers.barrier(project.id).catch((error: unknown) => warnings.push((error as Error).message));
  using _paused = await followers.pause(project.id);
  followingIn(journal, project);
  // After a crash here the command can be repeated, which it cannot once following has ended.
  // A mask's key goes too, since it would reverse a scramble.
  await forgetSecrets(upstream, project);
  appendTo(history, main, (writer) => {
    // Part of a transaction is no state of the source, and nothing would bring the rest.
    if (writer.origin) openGap(journal, writer, null, 'following ended in the middle of a transaction');
    writer.publish();
    deleteFollowing(journal, project.id);
  });
  await settleFromStream(tilde, branchById(journal, main));
  const [gap] = openGaps(journal, main);
  if (gap) {
    const { message } = gapError(journal, gap);
    warnings.push(`${message} To go on from before it: tilde reset ${project.name}~main --to ${gap.fromLsn - 1}`);
  }
  await retireMirror(tilde, main);
  return { source: sourceShown(journal, following), head: branchById(journal, main).head, warnings };
}
