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
import type { BucketLocation } from './location.ts';
import { isRefusalStatus, type Objects, PAGE_NAMES } from './remote-store.ts';

/** Compatible services mostly ignore the region, and AWS redirects from this one to the bucket's. */
const FALLBACK_REGION = 'us-east-1';

/** S3 sends these with status 400, though another try can succeed. */
const PASSING_ERRORS = ['RequestTimeout', 'BadDigest', 'IncompleteBody', 'OperationAborted'];

async function connect({ endpoint, region, pathStyle }: BucketLocation): Promise<S3Client> {
  const { AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL } = process.env;
  const config: S3ClientConfig = {
    endpoint,
    forcePathStyle: pathStyle ?? Boolean(endpoint || AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL),
    followRegionRedirects: true,
    maxAttempts: 1,
    // Many compatible services refuse the SDK's newer checksums. All of them know Content-MD5.
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
  };
  region ??= await new S3Client(config).config.region().catch(() => FALLBACK_REGION);
  return new S3Client({ ...config, region });
}

/** `base` is empty or ends with a slash. */
export async function s3Objects(location: BucketLocation, base: string): Promise<Objects> {
  const client = await connect(location);
  const Bucket = location.bucket;
  const at = (name: string) => ({ Bucket, Key: base + name });

  return {
    async put(name, bytes, { signal }) {
      const command = new PutObjectCommand({ ...at(name), Body: bytes, ContentMD5: hash('md5', bytes, 'base64') });
      await client.send(command, { abortSignal: signal });
    },

    async get(name, { signal }) {
      try {
        const { Body } = await client.send(new GetObjectCommand(at(name)), { abortSignal: signal });
        return await buffer(addAbortSignal(signal, Body as Readable));
      } catch (error) {
        if (error instanceof NoSuchKey) return undefined;
        throw error;
      }
    },

    async delete(name, { signal }) {
      await client.send(new DeleteObjectCommand(at(name)), { abortSignal: signal });
    },

    async list(from, { signal }) {
      const command = new ListObjectsV2Command({ Bucket, Prefix: base, ContinuationToken: from, MaxKeys: PAGE_NAMES });
      const { Contents = [], NextContinuationToken } = await client.send(command, { abortSignal: signal });
      return { names: Contents.map(({ Key = '' }) => Key.slice(base.length)), next: NextContinuationToken };
    },

    isRefusal: (error) =>
      error instanceof S3ServiceException &&
      isRefusalStatus(error.$metadata.httpStatusCode) &&
      !PASSING_ERRORS.includes(error.name),

    hint: 'Check the bucket, endpoint and region, and that the AWS credentials may get, put, delete and list objects.',

    close: async () => client.destroy(),
  };
}
