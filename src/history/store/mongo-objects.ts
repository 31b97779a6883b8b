// An object is one document. One too large for that is written as parts first, and then its document names them, so
// that replacing it is atomic without a transaction.
import { Binary, MongoClient, type MongoClientOptions, MongoServerError, ObjectId } from 'mongodb';
import { TildeError } from '../../base/errors.ts';
import type { MongoLocation } from './location.ts';
import { type Deadline, type Objects, PAGE_NAMES } from './remote-store.ts';

const PART_BYTES = 8 * 2 ** 20;
const SERVER_SELECTION_MS = 5000;
/** Parts that no object names may be another writer's upload until they are this old. */
const LEFTOVER_AGE_MS = 86_400_000;
/** Unauthorized, AuthenticationFailed, InvalidNamespace and Atlas's own refusal. */
const REFUSAL_CODES: unknown[] = [13, 18, 73, 8000];

interface Head {
  _id: string;
  data?: Binary;
  upload?: ObjectId;
  parts?: number;
}

interface Part {
  _id: { upload: ObjectId; index: number; name: string };
  data: Binary;
}

function clientFor(url: string): MongoClient {
  // A chunk must be durable and readable once it is put, whatever the URL asks for.
  const options: MongoClientOptions = {
    writeConcern: { w: 'majority', journal: true },
    readPreference: 'primary',
    ...(!/[?&]serverSelectionTimeoutMS=/i.test(url) && { serverSelectionTimeoutMS: SERVER_SELECTION_MS }),
  };
  try {
    return new MongoClient(url, options);
  } catch (error) {
    // The driver's message can quote a piece of a password that was not escaped.
    const reason = url.includes('@') ? '' : `: ${(error as Error).message}`;
    throw new TildeError(
      'INVALID_ARGUMENT',
      `The store's MongoDB URL is not valid${reason}.`,
      'Check its options, and percent-encode any of $ : / ? # [ ] @ in the user and password.',
    );
  }
}

const bytesOf = ({ buffer, position }: Binary): Buffer => Buffer.from(buffer.buffer, buffer.byteOffset, position);

export function mongoObjects({ url, database }: MongoLocation, prefix: string | undefined): Objects {
  const client = clientFor(url);
  const suffix = prefix === undefined ? '' : `.${prefix}`;
  const heads = client.db(database).collection<Head>(`tilde_objects${suffix}`);
  const parts = client.db(database).collection<Part>(`tilde_parts${suffix}`);
  let swept = false;

  /** The options of a command, unless its try has been given up. */
  function limit({ signal, timeoutMs }: Deadline) {
    signal.throwIfAborted();
    return { timeoutMS: timeoutMs };
  }

  const partIds = ({ _id: name, upload, parts: length = 0 }: Head): Part['_id'][] =>
    upload ? Array.from({ length }, (_, index) => ({ upload, index, name })) : [];

  async function deleteParts(head: Head | null, deadline: Deadline): Promise<void> {
    if (head?.upload) await parts.deleteMany({ _id: { $in: partIds(head) } }, limit(deadline));
  }

  async function removeLeftovers(deadline: Deadline): Promise<void> {
    const cutoff = ObjectId.createFromTime(Math.floor((Date.now() - LEFTOVER_AGE_MS) / 1000));
    const leftovers = await parts
      .aggregate<Pick<Part, '_id'>>(
        [
          { $project: { _id: 1 } },
          { $match: { '_id.upload': { $lt: cutoff } } },
          {
            $lookup: {
              from: heads.collectionName,
              localField: '_id.name',
              foreignField: '_id',
              pipeline: [{ $project: { upload: 1 } }],
              as: 'head',
            },
          },
          { $match: { $expr: { $not: { $in: ['$_id.upload', '$head.upload'] } } } },
          { $limit: PAGE_NAMES },
        ],
        { ...limit(deadline), hint: { _id: 1 } },
      )
      .toArray();
    if (leftovers.length > 0)
      await parts.deleteMany({ _id: { $in: leftovers.map(({ _id }) => _id) } }, limit(deadline));
  }

  return {
    async put(name, bytes, deadline) {
      await client.connect();
      if (!swept) {
        // One try for each start, so that a slow sweep cannot keep chunks from being stored.
        swept = true;
        await removeLeftovers(deadline);
      }
      const head: Head =
        bytes.length <= PART_BYTES
          ? { _id: name, data: new Binary(bytes) }
          : { _id: name, upload: new ObjectId(), parts: Math.ceil(bytes.length / PART_BYTES) };
      for (const _id of partIds(head)) {
        const data = new Binary(bytes.subarray(_id.index * PART_BYTES, (_id.index + 1) * PART_BYTES));
        await parts.insertOne({ _id, data }, limit(deadline));
      }
      const options = { ...limit(deadline), upsert: true, projection: { data: 0 } };
      await deleteParts(await heads.findOneAndReplace({ _id: name }, head, options), deadline);
    },

    async get(name, deadline) {
      await client.connect();
      // Parts go when their object is replaced, so start again for as long as that is what happened.
      for (let tried: ObjectId | undefined; ; ) {
        const head = await heads.findOne({ _id: name }, limit(deadline));
        if (!head?.upload) return head?.data && bytesOf(head.data);
        if (tried?.equals(head.upload)) return undefined;
        tried = head.upload;
        const found = await parts.find({ _id: { $in: partIds(head) } }, { ...limit(deadline), sort: '_id' }).toArray();
        if (found.length === head.parts) return Buffer.concat(found.map(({ data }) => bytesOf(data)));
      }
    },

    async delete(name, deadline) {
      await client.connect();
      const options = { ...limit(deadline), projection: { data: 0 } };
      await deleteParts(await heads.findOneAndDelete({ _id: name }, options), deadline);
    },

    async list(from, deadline) {
      await client.connect();
      const options = { ...limit(deadline), projection: { _id: 1 }, sort: '_id', limit: PAGE_NAMES };
      const names = (await heads.find({ _id: { $gt: from ?? '' } }, options).toArray()).map(({ _id }) => _id);
      return { names, next: names[PAGE_NAMES - 1] };
    },

    isRefusal: (error) => error instanceof MongoServerError && REFUSAL_CODES.includes(error.code),

    hint: `Check the URL, and that its user has the role readWrite on ${database}.`,

    close: () => client.close(),
  };
}
