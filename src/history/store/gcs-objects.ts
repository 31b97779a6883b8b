import { hash } from 'node:crypto';
import { type Bucket, Storage } from '@google-cloud/storage';
import type { BucketLocation } from './location.ts';
import { type Deadline, isRefusalStatus, type Objects, PAGE_NAMES } from './remote-store.ts';

const statusOf = (error: unknown): unknown => (error as { code?: unknown }).code;

/** `base` is empty or ends with a slash. */
export function gcsObjects(location: BucketLocation, base: string): Objects {
  // The SDK takes a time limit only for a whole client.
  const buckets = new Map<number, Bucket>();
  function bucketFor({ timeoutMs }: Deadline): Bucket {
    const bucket =
      buckets.get(timeoutMs) ??
      new Storage({
        apiEndpoint: location.endpoint,
        useAuthWithCustomEndpoint: true,
        // Objects need no project, but without a name for one the SDK fails where the credentials have none.
        projectId: 'unused',
        timeout: timeoutMs,
        retryOptions: { autoRetry: false },
      }).bucket(location.bucket);
    buckets.set(timeoutMs, bucket);
    return bucket;
  }
  const file = (name: string, deadline: Deadline) => bucketFor(deadline).file(base + name);

  /** A missing bucket has the same status as a missing object, and must not pass for lost chunks. */
  async function unlessMissing<Result>(request: Promise<Result>, deadline: Deadline): Promise<Result | undefined> {
    try {
      return await request;
    } catch (error) {
      if (statusOf(error) !== 404) throw error;
      await bucketFor(deadline).getFiles({ prefix: base, maxResults: 1, autoPaginate: false });
      return undefined;
    }
  }

  return {
    put: (name, bytes, deadline) =>
      file(name, deadline).save(bytes, {
        // The one-request upload is multipart with a fixed boundary, which a user's document could contain.
        resumable: bytes.includes('\n--'),
        // The server checks this hash before it replaces the object. The SDK's own check deletes it afterwards.
        metadata: { contentType: 'application/octet-stream', md5Hash: hash('md5', bytes, 'base64') },
        validation: false,
        timeout: deadline.timeoutMs,
      }),

    get: async (name, deadline) =>
      (await unlessMissing(file(name, deadline).download({ validation: false }), deadline))?.[0],

    async delete(name, deadline) {
      await unlessMissing(file(name, deadline).delete(), deadline);
    },

    async list(from, deadline) {
      const query = { prefix: base, pageToken: from, maxResults: PAGE_NAMES, autoPaginate: false };
      const [files, next] = await bucketFor(deadline).getFiles(query);
      return { names: files.map(({ name }) => name.slice(base.length)), next: next?.pageToken };
    },

    isRefusal: (error) => isRefusalStatus(statusOf(error)),

    hint: 'Check the bucket, and that the Google credentials may get, create, delete and list its objects.',

    // The SDK keeps nothing open that holds a process.
    close: async () => {},
  };
}
