// A project's secrets, such as its source's URI. They are kept upstream, sealed under a key in the state directory, so
// that neither the deployment nor a backup gives them away alone.
import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { TildeError } from '../base/errors.ts';
import { readStateFile, writeStateFile } from '../base/state/files.ts';
import type { Project } from '../history/projects.ts';
import type { Upstream } from './connection.ts';
import { Code, ignoring } from './errors.ts';
import { idsUnder, metaCollection } from './installation.ts';

/** One key on each line. The first seals, and any opens, so that a restored directory can be given its earlier one. */
const KEY_FILE = 'secrets.key';
const CIPHER = 'aes-256-gcm';
export const KEY_BYTES = 32;
const [NONCE_BYTES, TAG_BYTES] = [12, 16];

export interface SecretParts {
  upstream: Upstream;
  settings: { stateDir: string };
}

type Owner = Pick<Project, 'name' | 'createdAt'>;

const secrets = (upstream: Upstream) => metaCollection<{ _id: string; sealed: string }>(upstream, 'secrets');

/** A restore keeps both parts, and a later project of that name shares only one. */
const ownerOf = ({ name, createdAt }: Owner): string => `${name}/${createdAt}`;

export const keyFileOf = ({ settings }: SecretParts): string => join(settings.stateDir, KEY_FILE);

const readLines = (stateDir: string): string[] => readStateFile(stateDir, KEY_FILE)?.split(/\s+/) ?? [];

export const readKeys = (stateDir: string): Buffer[] =>
  readLines(stateDir).map((line) => Buffer.from(line, 'base64url'));

/** Adds those that the file lacks, after its own. */
export function addKeys(stateDir: string, keys: Buffer[]): void {
  const known = readLines(stateDir);
  const added = keys.map((key) => key.toString('base64url')).filter((line) => !known.includes(line));
  if (added.length > 0) writeStateFile(stateDir, KEY_FILE, [...known, ...added].join('\n'));
}

export function sealingKey(parts: SecretParts): Buffer {
  const [known] = readKeys(parts.settings.stateDir);
  if (known?.length === KEY_BYTES) return known;
  if (known) throw new TildeError('CORRUPT', `${keyFileOf(parts)} holds no key.`, 'Put the right file back.');
  const key = randomBytes(KEY_BYTES);
  writeStateFile(parts.settings.stateDir, KEY_FILE, key.toString('base64url'));
  return key;
}

export function seal(key: Buffer, id: string, secret: Buffer): string {
  const nonce = randomBytes(NONCE_BYTES);
  // With its name as associated data, one project's secret cannot be passed off as another's.
  const cipher = createCipheriv(CIPHER, key, nonce).setAAD(Buffer.from(id));
  const body = Buffer.concat([cipher.update(secret), cipher.final()]);
  return Buffer.concat([nonce, cipher.getAuthTag(), body]).toString('base64');
}

/** Stores a secret, in the place of any of that name. */
export async function sealSecret(parts: SecretParts, project: Owner, name: string, secret: Buffer): Promise<void> {
  const owner = ownerOf(project);
  const _id = `${owner}/${name}`;
  const sealed = seal(sealingKey(parts), _id, secret);
  const collection = secrets(parts.upstream);
  // Each write names what it replaces, so that one which arrives late leaves a newer secret alone.
  for (
    let found = await collection.findOne({ _id });
    found?.sealed !== sealed;
    found = await collection.findOne({ _id })
  ) {
    const writing = found ? collection.replaceOne(found, { sealed }) : collection.insertOne({ _id, sealed });
    await writing.catch(ignoring(Code.duplicateKey));
  }
}

export function unseal(key: Buffer, id: string, sealed: Buffer): Buffer | undefined {
  try {
    const decipher = createDecipheriv(CIPHER, key, sealed.subarray(0, NONCE_BYTES), { authTagLength: TAG_BYTES });
    decipher.setAAD(Buffer.from(id)).setAuthTag(sealed.subarray(NONCE_BYTES, NONCE_BYTES + TAG_BYTES));
    return Buffer.concat([decipher.update(sealed.subarray(NONCE_BYTES + TAG_BYTES)), decipher.final()]);
  } catch {
    return undefined;
  }
}

/** Undefined if the deployment lacks it, or the state directory lacks its key. Either can follow a restore. */
export async function openSecret(parts: SecretParts, project: Owner, name: string): Promise<Buffer | undefined> {
  const found = await secrets(parts.upstream).findOne({ _id: `${ownerOf(project)}/${name}` });
  if (!found) return undefined;
  const sealed = Buffer.from(found.sealed, 'base64');
  return readKeys(parts.settings.stateDir)
    .map((key) => unseal(key, found._id, sealed))
    .find(Boolean);
}

/** Removes one of a project's secrets, or all. */
export async function forgetSecrets(upstream: Upstream, project: Owner, name?: string): Promise<void> {
  const owner = ownerOf(project);
  const filter = name ? { _id: `${owner}/${name}` } : idsUnder(owner);
  for (const found of await secrets(upstream).find(filter).toArray()) await secrets(upstream).deleteOne(found);
}
