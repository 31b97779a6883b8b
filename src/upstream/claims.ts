// The deployment's record of which installation owns each project and each live copy.

import { META_DATABASE } from '../base/database-names.ts';
import { TildeError } from '../base/errors.ts';
import type { Upstream } from './connection.ts';
import { Code, isCode } from './errors.ts';
import { metaCollection } from './installation.ts';

/** Owns what a restored backup knows nothing of. It may be all that is left of some writes, so it is never dropped. */
export const ORPHANED = 'orphaned';

export interface ProjectClaim {
  /** The project's name, in lower case. */
  _id: string;
  installation: string;
}

export interface CopyClaim {
  /** The physical database. */
  _id: string;
  installation: string;
  alias: string;
  branch: number;
  generation: string;
}

export const projectClaims = (upstream: Upstream) => metaCollection<ProjectClaim>(upstream, 'projects');
export const copyClaims = (upstream: Upstream) => metaCollection<CopyClaim>(upstream, 'copies');

/** Says where another installation's project keeps its data, and how to get it back. */
export async function foreignProject(
  upstream: Upstream,
  { _id: name, installation }: ProjectClaim,
): Promise<TildeError> {
  const copies = await copyClaims(upstream).find({ installation }).toArray();
  const main = copies.find(({ alias }) => alias.toLowerCase() === `${name}~main`);
  const rescue = main ? ` Without one, its main is in the database ${main._id}, which --import can copy.` : '';
  return new TildeError(
    'NOT_OWNER',
    `Project ${name} on this deployment belongs to another state directory (installation ${installation}).`,
    `Serve it from that directory, or \`tilde restore\` a backup of it.${rescue} To free the name, delete its document from ${META_DATABASE}.projects.`,
  );
}

export async function claimProject(upstream: Upstream, installation: string, name: string): Promise<void> {
  const _id = name.toLowerCase();
  const options = { upsert: true, returnDocument: 'after' } as const;
  const claim = await projectClaims(upstream).findOneAndUpdate({ _id }, { $setOnInsert: { installation } }, options);
  if (claim && claim.installation !== installation) throw await foreignProject(upstream, claim);
}

export async function releaseProject(upstream: Upstream, installation: string, name: string): Promise<void> {
  await projectClaims(upstream).deleteOne({ _id: name.toLowerCase(), installation });
}

export async function claimCopy(upstream: Upstream, { _id, ...claim }: CopyClaim): Promise<void> {
  try {
    await copyClaims(upstream).replaceOne({ _id, installation: claim.installation }, claim, { upsert: true });
  } catch (error) {
    if (!isCode(error, Code.duplicateKey)) throw error;
    throw new TildeError(
      'NOT_OWNER',
      `Another installation of Tilde already versions the database ${_id}.`,
      `Use that one. If it is gone, delete the database's document from ${META_DATABASE}.copies.`,
    );
  }
}

export async function releaseCopy(upstream: Upstream, installation: string, database: string): Promise<void> {
  await copyClaims(upstream).deleteOne({ _id: database, installation });
}
