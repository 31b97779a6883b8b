// Brings `secrets.key` to every node of a cluster. Each key is kept upstream, sealed under the token that the nodes
// share, and each node keeps in its own file all that it has seen. So after a change of the token, any node that has
// run before seals them again.
import { createHash, scrypt } from 'node:crypto';
import { promisify } from 'node:util';
import type { Logger } from 'pino';
import { idsUnder, metaCollection } from './installation.ts';
import { addKeys, KEY_BYTES, keyFileOf, readKeys, type SecretParts, seal, sealingKey, unseal } from './secrets.ts';

interface SharedKey {
  /** The installation, and a hash of the key. */
  _id: string;
  installation: string;
  sealed: string;
}

/** Deriving is slow on purpose, against guessing the token, and a takeover should not wait for it. */
const derived = new Map<string, Promise<Buffer>>();

function wrappingKey(installation: string, token: string): Promise<Buffer> {
  const name = `${installation} ${token}`;
  if (!derived.has(name)) derived.set(name, promisify(scrypt)(token, installation, KEY_BYTES) as Promise<Buffer>);
  return derived.get(name)!;
}

/** A node calls this when it starts, and again before it leads. */
export async function shareKeys(
  parts: SecretParts,
  installation: string,
  token: string,
  log: Pick<Logger, 'warn'>,
): Promise<void> {
  const { stateDir } = parts.settings;
  const shared = metaCollection<SharedKey>(parts.upstream, 'keys');
  const idOf = (key: Buffer) => `${installation}/${createHash('sha256').update(key).digest('base64url')}`;
  const [wrapping, found] = await Promise.all([
    wrappingKey(installation, token),
    shared.find(idsUnder(installation)).toArray(),
  ]);
  const opened = found.flatMap(({ _id, sealed }) => unseal(wrapping, _id, Buffer.from(sealed, 'base64')) ?? []);
  addKeys(stateDir, opened);
  // A key made later, with the first secret, would be on the leader's disk alone.
  sealingKey(parts);
  const own = readKeys(stateDir).filter(({ length }) => length === KEY_BYTES);
  for (const key of own.filter((each) => !opened.some((other) => other.equals(each)))) {
    const _id = idOf(key);
    await shared.replaceOne({ _id }, { installation, sealed: seal(wrapping, _id, key) }, { upsert: true });
  }
  if (found.some(({ _id }) => !own.some((key) => idOf(key) === _id))) {
    log.warn(
      `This node lacks a key to sources' credentials and masks, which is sealed under another TILDE_TOKEN. Start a node that ran before the token was changed, or add the lines of its secrets.key to ${keyFileOf(parts)}.`,
    );
  }
}
