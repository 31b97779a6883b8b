// A server whose chunks and backups are in MinIO, driven by the command line. The SDK gets dummy credentials only.
import { randomBytes } from 'node:crypto';
import path from 'node:path';
import { CreateBucketCommand, ListObjectsV2Command, S3Client } from '@aws-sdk/client-s3';
import getPort from 'get-port';
import { MongoClient } from 'mongodb';
import { expect, onTestFinished, test, vi } from 'vitest';
import { runCli, startCli, startProgram, startServe } from '../support/cli.ts';
import { contents, numbered } from '../support/contents.ts';
import { startMongod } from '../support/mongod.ts';
import { SOON } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';

const Bucket = 'tilde';
const credentials = { accessKeyId: 'dummy-access-key', secretAccessKey: 'dummy-secret-key' };

async function startMinio() {
  const directory = temporaryDirectory();
  const address = `127.0.0.1:${await getPort({ host: '127.0.0.1' })}`;
  const { accessKeyId, secretAccessKey } = credentials;
  startProgram('minio', ['server', '--quiet', '--address', address, path.join(directory, 'data')], {
    env: {
      HOME: directory,
      MINIO_ROOT_USER: accessKeyId,
      MINIO_ROOT_PASSWORD: secretAccessKey,
      MINIO_BROWSER: 'off',
      MINIO_UPDATE: 'off',
    },
  });
  const s3 = new S3Client({ endpoint: `http://${address}`, region: 'us-east-1', forcePathStyle: true, credentials });
  onTestFinished(() => s3.destroy());
  await vi.waitFor(() => s3.send(new CreateBucketCommand({ Bucket })), { ...SOON, interval: 200 });
  const inherited = Object.keys(process.env).filter((name) => name.startsWith('AWS_'));
  return {
    url: (folder) => `s3://${Bucket}/${folder}?endpoint=http://${address}&region=us-east-1`,
    objects: async (Prefix) => (await s3.send(new ListObjectsV2Command({ Bucket, Prefix }))).KeyCount,
    env: {
      ...Object.fromEntries(inherited.map((name) => [name, undefined])),
      ...{
        HOME: directory,
        AWS_EC2_METADATA_DISABLED: 'true',
        AWS_ACCESS_KEY_ID: accessKeyId,
        AWS_SECRET_ACCESS_KEY: secretAccessKey,
      },
    },
  };
}

test('a backup in a bucket is restored beside the chunks of the original, whose GC takes only its own', async () => {
  const { url, objects, env } = await startMinio();
  async function tilde(stateDir, ...args) {
    const { code, stdout, stderr } = await runCli([...args, '--json', '--state-dir', stateDir], { env });
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  }
  const serve = (stateDir, { uri }) =>
    startServe(stateDir, ['--upstream', uri, '--store', url('chunks'), '--project', 'shop'], (args) =>
      startCli(args, { env }),
    );
  const [original, copy] = [temporaryDirectory(), temporaryDirectory()];
  await using first = await startMongod();
  await using client = new MongoClient(`${(await serve(original, first)).uri}/shop~main`);
  await client
    .db()
    .collection('c')
    .insertMany(numbered(3000, () => ({ noise: randomBytes(500) })));
  await tilde(original, 'snapshot', 'create', 'shop');
  const expected = await contents(client.db());
  const chunks = await objects('chunks/');
  expect(chunks).toBeGreaterThan(10);
  expect((await tilde(original, 'backup', url('backups'))).writtenChunks).toBeGreaterThan(chunks);
  expect((await tilde(original, 'backup', url('backups'))).writtenChunks).toBeLessThan(chunks / 2);

  expect(await tilde(copy, 'restore', url('backups'), '--store', url('chunks'))).toMatchObject({ chunks });
  expect(await objects('chunks/')).toBe(2 * chunks);
  await client.db().collection('c').deleteMany({});
  await tilde(original, 'gc', 'shop', '--retention', '0s');
  await expect.poll(() => objects('chunks/'), SOON).toBe(chunks);

  await using second = await startMongod();
  await using restored = new MongoClient(`${(await serve(copy, second)).uri}/shop~main`);
  expect(await contents(restored.db())).toEqual(expected);
  expect(await tilde(copy, 'verify')).toMatchObject({ ok: true, chunks });
  expect(await tilde(copy, 'doctor')).toMatchObject({ ok: true });
});
