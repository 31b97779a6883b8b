// A stand-in for one S3 bucket, with what MinIO cannot be made to do: redirects, another clock, and late deletions.
import { once } from 'node:events';
import http from 'node:http';
import { buffer } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { temporaryDirectory } from '../support/temporary.ts';
import { isolateSdks } from './sdks.ts';

const MAX_SKEW_MS = 15 * 60_000;

/** How S3 answers a request that was signed for another region. */
export const WRONG_REGION = {
  PermanentRedirect: (region) => ({ status: 301, headers: { 'x-amz-bucket-region': region } }),
  TemporaryRedirect: (region) => ({ status: 307, headers: { 'x-amz-bucket-region': region } }),
  AuthorizationHeaderMalformed: (region) => ({ status: 400, more: `<Region>${region}</Region>` }),
};

/**
 * For the running test. While `holdsDeletions` is set, a deletion has its connection cut, and is kept in `held` until
 * `deliver`. `refusals` lists the errors that were sent.
 */
export async function startS3({ region = 'us-east-1', wrongRegion = 'PermanentRedirect', aheadMs = 0 } = {}) {
  isolateSdks(temporaryDirectory());
  const objects = new Map();
  const s3 = {
    ...{ url: '', objects, aheadMs, refusals: [], held: [], holdsDeletions: false, onDelete: async () => {} },
    deliver: () => s3.held.splice(0).map((name) => objects.delete(name)),
  };

  async function answer(request, response) {
    const body = await buffer(request);
    const url = new URL(request.url, 'http://s3');
    const name = decodeURIComponent(url.pathname.slice('/bucket/'.length));
    const nowMs = Date.now() + s3.aheadMs;
    response.setHeader('date', new Date(nowMs).toUTCString());
    const refuse = (code, { status, headers = {}, more = '' }) => {
      s3.refusals.push(code);
      response.writeHead(status, headers).end(`<Error><Code>${code}</Code><Message>${code}</Message>${more}</Error>`);
    };
    const signedAt = request.headers['x-amz-date'].replace(/(....)(..)(..T..)(..)(..Z)/, '$1-$2-$3:$4:$5');
    if (Math.abs(Date.parse(signedAt) - nowMs) > MAX_SKEW_MS) return refuse('RequestTimeTooSkewed', { status: 403 });
    if (!request.headers.authorization.includes(`/${region}/s3/`))
      return refuse(wrongRegion, WRONG_REGION[wrongRegion](region));
    if (request.method === 'PUT') {
      objects.set(name, body);
      return response.end();
    }
    if (request.method === 'DELETE') {
      await s3.onDelete();
      if (s3.holdsDeletions && !s3.held.includes(name)) {
        s3.held.push(name);
        return request.socket.destroy();
      }
      objects.delete(name);
      return response.writeHead(204).end();
    }
    if (name !== '') return objects.has(name) ? response.end(objects.get(name)) : refuse('NoSuchKey', { status: 404 });
    const listed = [...objects.keys()].filter((each) => each.startsWith(url.searchParams.get('prefix')));
    response.end(
      `<ListBucketResult>${listed.map((each) => `<Contents><Key>${each}</Key></Contents>`).join('')}</ListBucketResult>`,
    );
  }

  const server = http.createServer((request, response) => void answer(request, response));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  s3.url = `s3://bucket/tilde?endpoint=http://127.0.0.1:${server.address().port}`;
  return s3;
}
