import { hash } from 'node:crypto';
import { addAbortSignal, type Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import {
  DeleteObjectCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  NoSuchKey,
  PutObjectCommand,
  S3Client,
  type S3ClientConfig,
  S3ServiceException,
} from '@aws-sdk/client-s3';
import { type BucketLocation, isRegion } from './location.ts';
import { isRefusalStatus, type Objects, PAGE_NAMES } from './remote-store.ts';

/** Compatible services mostly ignore the region, and AWS redirects from this one to the bucket's. */
const FALLBACK_REGION = 'us-east-1';

/** S3 sends these with status 400, though another try can succeed. */
const PASSING_ERRORS = ['RequestTimeout', 'BadDigest', 'IncompleteBody', 'OperationAborted'];
const SKEW_ERRORS = ['RequestTimeTooSkewed', 'RequestExpired', 'RequestInTheFuture'];
/** A request may need the right time, then another region, and then the time again for that region's client. */
const MAX_CORRECTIONS = 3;

function configFor({ endpoint, pathStyle }: BucketLocation): S3ClientConfig {
  const { AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL } = process.env;
  return {
    endpoint,
    forcePathStyle: pathStyle ?? Boolean(endpoint || AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL),
    maxAttempts: 1,
    // Many compatible services refuse the SDK's newer checksums. All of them know Content-MD5.
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
  };
}

/** The region in which a refusal says that the bucket is. It becomes part of a host name, so it is checked. */
function regionNamedBy(error: S3ServiceException): string | undefined {
  const region = error.$response?.headers['x-amz-bucket-region'] ?? (error as { Region?: string }).Region;
  return region && isRegion(region) ? region : undefined;
}

/**
 * A client that learns the bucket's region and the service's time from a refusal, and sends the request again. The
 * SDK's own `followRegionRedirects` forgets the region after each request, and mixes up those that run at once.
 */
async function connect(location: BucketLocation) {
  const config = configFor(location);
  let region = location.region ?? (await new S3Client(config).config.region().catch(() => FALLBACK_REGION));
  const clients = new Map<string, S3Client>();

  async function send<Result>(request: (client: S3Client) => Promise<Result>): Promise<Result> {
    for (let corrections = 0; ; corrections++) {
      const tried = region;
      const client = clients.get(tried) ?? new S3Client({ ...config, region: tried });
      clients.set(tried, client);
      try {
        return await request(client);
      } catch (error) {
        if (!(error instanceof S3ServiceException) || !isRefusalStatus(error.$metadata.httpStatusCode)) throw error;
        region = regionNamedBy(error) ?? region;
        // By now the SDK has set its clock by the refusal.
        const isCorrected = region !== tried || SKEW_ERRORS.includes(error.name);
        if (!isCorrected || corrections === MAX_CORRECTIONS) throw error;
      }
    }
  }
  return { send, close: () => clients.forEach((client) => client.destroy()) };
}

/** `base` is empty or ends with a slash. */
export async function s3Objects(location: BucketLocation, base: string): Promise<Objects> {
  const { send, close } = await connect(location);
  const Bucket = location.bucket;
  const at = (name: string) => ({ Bucket, Key: base + name });

  return {
    async put(name, bytes, { signal }) {
      const input = { ...at(name), Body: bytes, ContentMD5: hash('md5', bytes, 'base64') };
      await send((client) => client.send(new PutObjectCommand(input), { abortSignal: signal }));
    },

    async get(name, { signal }) {
      try {
        const { Body } = await send((client) => client.send(new GetObjectCommand(at(name)), { abortSignal: signal }));
        return await buffer(addAbortSignal(signal, Body as Readable));
      } catch (error) {
        if (error instanceof NoSuchKey) return undefined;
        throw error;
      }
    },

    async delete(name, { signal }) {
      await send((client) => client.send(new DeleteObjectCommand(at(name)), { abortSignal: signal }));
    },

    async list(from, { signal }) {
      const input = { Bucket, Prefix: base, ContinuationToken: from, MaxKeys: PAGE_NAMES };
      const { Contents = [], NextContinuationToken } = await send((client) =>
        client.send(new ListObjectsV2Command(input), { abortSignal: signal }),
      );
      return { names: Contents.map(({ Key = '' }) => Key.slice(base.length)), next: NextContinuationToken };
    },

    isRefusal: (error) =>
      error instanceof S3ServiceException &&
      isRefusalStatus(error.$metadata.httpStatusCode) &&
      !PASSING_ERRORS.includes(error.name),

    hint: 'Check the bucket, endpoint and region, and that the AWS credentials may get, put, delete and list objects.',

    close: async () => close(),
  };
}
