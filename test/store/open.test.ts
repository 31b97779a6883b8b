import { execFileSync } from 'node:child_process';
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { expect, test } from 'vitest';
import { parseLocation } from '../../src/history/store/location.ts';
import { openStore } from '../../src/history/store/open.ts';
import { failureOf } from './faults.ts';

test.each([
  ['chunks', { directory: resolve('chunks') }],
  ['./a:b', { directory: resolve('a:b') }],
  ['~/chunks\n', { directory: `${homedir()}/chunks` }],
  ['file:///my%20chunks', { directory: '/my chunks' }],
  [' S3://bucket', { kind: 's3', bucket: 'bucket', folders: [] }],
  ['gs://bucket//my chunks/é%20/', { kind: 'gs', folders: ['my chunks', 'é%20'] }],
  [
    's3://bucket/a?endpoint=http://127.0.0.1:9000&region=auto&pathStyle=false',
    { label: 's3://bucket/a', endpoint: 'http://127.0.0.1:9000', region: 'auto', pathStyle: false },
  ],
  ['mongodb://u:p@a:1,b:2/store?tls=true', { database: 'store', label: 'mongodb://a:1,b:2/store' }],
  ['mongodb://a/store?tlsCertificateKeyFile=/keys/me@a.pem', { database: 'store', label: 'mongodb://a/store' }],
  ['mongodb+srv://u:p@db.example.test/store', { kind: 'mongodb', database: 'store' }],
])('%j is understood', (url, expected) => {
  expect(parseLocation(url)).toMatchObject(expected);
});

test.each([
  [' ', 'is empty'],
  ['s3:/bucket', 'has no //'],
  ['https://u:hunter2@127.0.0.1/bucket', 'unknown scheme "https"'],
  ['file://var/chunks', 'not a path on this machine'],
  ['s3://', 'name of a bucket'],
  ['s3://127.0.0.1:9000/bucket', 'name of a bucket'],
  ['s3://key:hunter2@bucket', 'holds credentials'],
  ['s3://key:hunter2/x@bucket', 'holds credentials'],
  ['gs://bucket?endpoint=http://u:hunter2@127.0.0.1', 'holds credentials'],
  ['s3://bucket?secret=hunter2', 'unknown parameter "secret"'],
  ['gs://bucket?region=eu', 'unknown parameter "region"'],
  ['s3://bucket/a/../b', 'has . or ..'],
  ['s3://bucket?endpoint=localhost:9000', 'not an HTTP URL'],
  ['s3://bucket?region=', 'unfit region'],
  ['s3://bucket?pathStyle=maybe', 'not a boolean'],
  ['mongodb://u:hunter2@127.0.0.1', 'names no database'],
  ['mongodb://127.0.0.1/?tls=true', 'names no database'],
  ['mongodb://127.0.0.1/shop~main', 'unfit database name'],
  ['mongodb://127.0.0.1/store?tsl=true', 'unsupported options'],
  ['mongodb://u:hunter2/ x@127.0.0.1/store', "The store's"],
  ['mongodb://u:x@hunter2@127.0.0.1/store', "The store's"],
])('%j is refused, without its password', async (url, message) => {
  expect(await failureOf(openStore({ url }), 'hunter2')).toMatchObject({
    code: 'INVALID_ARGUMENT',
    message: expect.stringContaining(message),
  });
});

test.each(['', '..', 'a/b', 'A', 'a\n'])('the prefix %j is refused', async (prefix) => {
  await expect(openStore({ url: 'chunks', prefix })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
});

test('a directory loads no SDK', () => {
  const script = `
    import { registerHooks } from 'node:module';
    registerHooks({ resolve: (name, context, next) => (console.log(name), next(name, context)) });
    const { openStore } = await import(${JSON.stringify(new URL('../../src/history/store/open.ts', import.meta.url))});
    await openStore({ url: 'chunks' });`;
  const loaded = execFileSync(process.execPath, ['--input-type=module', '-e', script], { encoding: 'utf8' });
  expect(loaded).toContain('file-store');
  expect(loaded).not.toMatch(/aws-sdk|google-cloud|mongodb/);
});
