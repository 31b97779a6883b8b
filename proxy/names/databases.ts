// `listDatabases`, with aliases in the place of working copies.
import { type Document, deserialize, Long, serialize } from 'bson';
import { arrayOf, documentOf, field, serializeFields, Type, valueOf } from '../../src/base/bson/raw.ts';
import { isReserved } from '../../src/base/database-names.ts';
import { type Identity, mayUse } from '../access.ts';
import { upstreamLost } from '../refusal.ts';
import type { Request } from '../request.ts';
import type { Field } from '../wire/message.ts';

interface Listed {
  name: string;
  sizeOnDisk?: Long;
}

const MEBIBYTE = 2 ** 20;

async function visibleEntries({ context }: Request, identity: Identity, physical: Listed[], blank: Document) {
  const { routes, host } = context;
  const byName = new Map(physical.map((entry) => [entry.name, entry]));
  const aliases = await host.aliases();
  const permitted = new Set(aliases.filter(({ alias, database }) => mayUse(identity, alias, database)));
  // A mapped name is shown with the branch whose copy it shares.
  const copies = new Set([...permitted].map(({ database }) => database));
  const sharesCopy = (alias: string, database: string | null) =>
    !alias.includes('~') && !!database && copies.has(database);
  const shown = aliases.filter((item) => permitted.has(item) || sharesCopy(item.alias, item.database));
  const entries: Listed[] = [
    ...physical.filter(({ name }) => !isReserved(name) && !routes.isAlias(name.toLowerCase())),
    ...shown.map(({ alias, database }) => ({ ...(byName.get(database ?? '') ?? blank), name: alias })),
  ];
  return entries.sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** MongoDB would have matched physical names, so it is handed the finished list to match instead. */
async function matching({ client, context }: Request, entries: Listed[], filter: Buffer): Promise<Listed[]> {
  if (!client.link) throw upstreamLost();
  const stages = [serialize({ $documents: entries }), documentOf([field(Type.document, '$match', filter)])];
  const command = documentOf([
    serializeFields({ aggregate: 1, cursor: { batchSize: entries.length + 1 }, $db: 'admin' }),
    field(Type.array, 'pipeline', arrayOf(stages)),
  ]);
  const { cursor } = await client.link.ask(command, context.limits.errandMs);
  const names = new Set((cursor as { firstBatch: Listed[] }).firstBatch.map(({ name }) => name));
  return entries.filter(({ name }) => names.has(name));
}

export function inspectListDatabases(request: Request, body: Field): void {
  const { message } = request;
  const identity = request.client.identity(true);
  const filters = message.all(body, ['filter']).filter(({ type }) => type === Type.document);
  for (const given of filters) message.remove(given);
  const filter = filters[0] && message.first(filters[0]) && Buffer.from(valueOf(message.bytes, filters[0]));
  request.finish = async (bytes) => {
    const reply = deserialize(bytes, { promoteValues: false });
    if (!reply.databases) return bytes;
    const sized = 'totalSize' in reply;
    // A branch that is not live takes no room, but tools pass over a database that is called empty.
    const blank = sized ? { sizeOnDisk: Long.ZERO, empty: false } : {};
    const visible = await visibleEntries(request, identity, reply.databases as Listed[], blank);
    const databases = filter ? await matching(request, visible, filter) : visible;
    const total = databases.reduce((sum, { sizeOnDisk }) => sum + Number(sizeOnDisk ?? 0), 0);
    const totals = { totalSize: Long.fromNumber(total), totalSizeMb: Long.fromNumber(Math.floor(total / MEBIBYTE)) };
    return serialize({ ...reply, databases, ...(sized && totals) });
  };
}
