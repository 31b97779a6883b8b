// The deployment's record of which installation owns each project and each live copy. A new leader raises every
// claim to its epoch, so that a command which an earlier one sent, and which arrives late, matches none.

import type { ClientSession } from 'mongodb';
import { isReserved, META_DATABASE } from '../base/database-names.ts';
import { TildeError } from '../base/errors.ts';
import type { Upstream } from './connection.ts';
import { MAJORITY } from './documents.ts';
import { Code, isCode } from './errors.ts';
import { notRaisedPast } from './fences.ts';
import { ANY_ID, metaCollection } from './installation.ts';

/** Owns what a restored backup knows nothing of. It may be all that is left of some writes, so it is never dropped. */
export const ORPHANED = 'orphaned';

interface ProjectClaim {
  /** The project's name, in lower case. */
  _id: string;
  installation: string;
  epoch?: number;
}

export interface CopyClaim {
  /** The physical database. */
  _id: string;
  installation: string;
  epoch?: number;
  alias: string;
  branch: number;
  generation: string;
  /** The collections that it has not been given yet. A journal from a backup cannot know. */
  pending?: string[];
  /** Set while the copy may hold part of a gated change. A journal from a backup cannot know whether that one ended. */
  changing?: { operation: number; startLsn: number; since: Date };
}

export const projectClaims = (upstream: Upstream) => metaCollection<ProjectClaim>(upstream, 'projects');
export const copyClaims = (upstream: Upstream) => metaCollection<CopyClaim>(upstream, 'copies');

/** The filter of each write to an installation's claims. */
export const ownClaims = ({ epoch }: Upstream, installation: string) => ({ installation, ...notRaisedPast(epoch) });

export async function raiseClaims(upstream: Upstream, installation: string): Promise<void> {
  const [own, raise] = [ownClaims(upstream, installation), { $set: { epoch: upstream.epoch } }];
  await Promise.all([
    projectClaims(upstream).updateMany({ ...ANY_ID, ...own }, raise),
    copyClaims(upstream).updateMany(own, raise),
  ]);
}

/** Removes the claims that an earlier leader made too late to be raised, unless they are of a project or copy that is known. */
export async function releaseLateClaims(
  upstream: Upstream,
  installation: string,
  projects: string[],
  copies: string[],
) {
  const late = { installation, epoch: { $lt: upstream.epoch } };
  const release = async (collection: string, known: string[]) => {
    const claims = metaCollection<ProjectClaim>(upstream, collection);
    for (const { _id } of await claims.find({ ...ANY_ID, ...late }).toArray())
      if (!known.includes(_id)) await claims.deleteOne({ _id, ...late });
  };
  await release(
    'projects',
    projects.map((name) => name.toLowerCase()),
  );
  await release('copies', copies);
}

/** Claims are looked up by their owner, which `notablescan` allows only by an index. */
export async function indexClaims(upstream: Upstream): Promise<void> {
  const indexes = [{ key: { installation: 1 }, name: 'installation' }];
  // The default quorum waits for every voting member, and so for ever if one is down.
  await upstream.run(META_DATABASE, {
    createIndexes: 'copies',
    indexes,
    commitQuorum: 'majority',
    writeConcern: MAJORITY,
  });
}

export const copiesOfProject = ({ _id: name }: ProjectClaim, claims: CopyClaim[]): CopyClaim[] =>
  claims.filter(({ alias }) => alias.toLowerCase().startsWith(`${name}~`));

/** How to get a project back whose state directory is lost. */
export function wayBack({ _id: name, installation }: ProjectClaim, copies: CopyClaim[]): string {
  const main = copies.find(({ alias }) => alias.toLowerCase() === `${name}~main`)?._id;
  const others = copies.filter(({ _id }) => _id !== main).map(({ _id, alias }) => `${_id} (${alias})`);
  const partial = copies.filter(({ pending }) => pending?.length).map(({ _id }) => _id);
  const free = `db.projects.deleteOne({_id: "${name}"}); db.copies.deleteMany({installation: "${installation}", alias: /^${name}~/i})`;
  const create = main && (isReserved(main) ? `--import mongodb://HOST/${main}` : `--adopt ${main}`);
  return [
    'If its state directory is lost, `tilde restore` a backup.',
    `Without one its history is gone. Free the name in MongoDB's database ${META_DATABASE} with \`${free}\`.`,
    main && `Since its main is in the database ${main}, go on with \`tilde project create ${name} ${create}\`.`,
    others.length > 0 && `--import can also copy ${others.join(', ')}.`,
    partial.length > 0 && `Some collections were never loaded into ${partial.join(', ')}.`,
  ]
    .filter(Boolean)
    .join(' ');
}

export async function foreignProject(upstream: Upstream, claim: ProjectClaim): Promise<TildeError> {
  const { _id: name, installation } = claim;
  const copies = copiesOfProject(claim, await copyClaims(upstream).find({ installation }).toArray());
  return new TildeError(
    'NOT_OWNER',
    `Project ${name} on this deployment belongs to another state directory (installation ${installation}).`,
    `Serve it from that directory. ${wayBack(claim, copies)}`,
  );
}

export async function claimProject(upstream: Upstream, installation: string, name: string): Promise<void> {
  const _id = name.toLowerCase();
  const options = { upsert: true, returnDocument: 'after' } as const;
  const owner = { $ifNull: ['$installation', installation] };
  const epoch = { $cond: [{ $eq: [owner, installation] }, { $max: ['$epoch', upstream.epoch] }, '$epoch'] };
  const update = [{ $set: { installation: owner, epoch } }];
  const claim = await projectClaims(upstream).findOneAndUpdate({ _id }, update, options);
  if (claim && claim.installation !== installation) throw await foreignProject(upstream, claim);
}

export async function releaseProject(upstream: Upstream, installation: string, name: string): Promise<void> {
  await projectClaims(upstream).deleteOne({ _id: name.toLowerCase(), ...ownClaims(upstream, installation) });
}

export async function claimCopy(upstream: Upstream, { _id, ...claim }: CopyClaim): Promise<void> {
  try {
    await copyClaims(upstream).replaceOne(
      { _id, ...ownClaims(upstream, claim.installation) },
      { ...claim, epoch: upstream.epoch },
      { upsert: true },
    );
  } catch (error) {
    if (!isCode(error, Code.duplicateKey)) throw error;
    throw new TildeError(
      'NOT_OWNER',
      `Another installation of Tilde already versions the database ${_id}.`,
      `Use that one. If it is gone, delete the database's document from ${META_DATABASE}.copies.`,
    );
  }
}

/** It is sent in the change's session, so that whatever ends that session also stops a late delivery. */
export async function markChanging(
  upstream: Upstream,
  database: string,
  { operation, startLsn }: { operation: number; startLsn: number },
  session: ClientSession,
): Promise<void> {
  const changing = { operation, startLsn, since: '$$NOW' };
  await copyClaims(upstream).updateOne({ _id: database, ...notRaisedPast(upstream.epoch) }, [{ $set: { changing } }], {
    session,
  });
}

export async function markWhole(upstream: Upstream, installation: string, branch: number): Promise<void> {
  await copyClaims(upstream).updateMany(
    { ...ownClaims(upstream, installation), branch },
    { $unset: { changing: true } },
  );
}

export async function markLoaded(upstream: Upstream, database: string, name: string): Promise<void> {
  await copyClaims(upstream).updateOne(
    { _id: database, ...notRaisedPast(upstream.epoch) },
    { $pull: { pending: name } },
  );
}

export async function releaseCopy(upstream: Upstream, installation: string, database: string): Promise<void> {
  await copyClaims(upstream).deleteOne({ _id: database, ...ownClaims(upstream, installation) });
}
