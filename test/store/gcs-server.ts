// The calls of Cloud Storage's JSON API that the store makes (objects: insert, get, delete, list), for one bucket, and
// the token exchange that credentials of the type `external_account` use.
import { hash, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import { buffer } from 'node:stream/consumers';

export const ACCESS_TOKEN = 'dummy-access-token';

const failure = (code, message) => ({ status: code, body: { error: { code, message, errors: [{ message }] } } });

/** The contents of the parts of a `multipart/related` body. */
function partsOf(body, contentType) {
  const [, boundary] = /boundary="?([^";]+)/.exec(contentType);
  const parts = `\r\n${body.toString('latin1')}`.split(`\r\n--${boundary}`).slice(1, -1);
  return parts.map((part) => Buffer.from(part.slice(part.indexOf('\r\n\r\n') + 4), 'latin1'));
}

/** `statuses` are answered, one each, in place of the next requests for objects. */
export async function startGcsServer(bucket) {
  const objects = new Map();
  const sessions = new Map();
  const statuses = [];
  const resource = (name) => ({ kind: 'storage#object', bucket, name, size: String(objects.get(name).length) });

  function insert(name, metadata, bytes) {
    if (metadata.md5Hash && metadata.md5Hash !== hash('md5', bytes, 'base64')) return failure(400, 'Wrong MD5 hash.');
    objects.set(name, bytes);
    return { body: resource(name) };
  }

  function upload({ headers }, url, body) {
    const { name, uploadType, upload_id: session } = Object.fromEntries(url.searchParams);
    if (session) return insert(name, sessions.get(session), body);
    if (uploadType === 'multipart') {
      const [metadata, bytes] = partsOf(body, headers['content-type']);
      return insert(name, JSON.parse(metadata), bytes);
    }
    const id = randomUUID();
    sessions.set(id, JSON.parse(body));
    return { headers: { location: `${url}&upload_id=${id}` }, body: {} };
  }

  function list({ prefix = '', pageToken = '', maxResults = 1000 }) {
    const names = Array.from(objects.keys(), String)
      .filter((name) => name.startsWith(prefix) && name > pageToken)
      .sort();
    const page = names.slice(0, Math.min(Number(maxResults), 1000));
    const nextPageToken = page.length < names.length ? page.at(-1) : undefined;
    return {
      body: { kind: 'storage#objects', nextPageToken, items: page.length > 0 ? page.map(resource) : undefined },
    };
  }

  function answer(request, body) {
    const url = new URL(request.url, `http://${request.headers.host}`);
    if (url.pathname === '/token')
      return { body: { access_token: ACCESS_TOKEN, token_type: 'Bearer', expires_in: 3600 } };
    if (request.headers.authorization !== `Bearer ${ACCESS_TOKEN}`) return failure(401, 'Invalid Credentials');
    if (statuses.length > 0) return failure(statuses.shift(), 'Not now.');
    const [, uploading, named, encoded] =
      /^(\/upload)?\/storage\/v1\/b\/([^/]+)\/o(?:\/([^/]+))?$/.exec(url.pathname) ?? [];
    if (named !== bucket) return failure(404, 'The specified bucket does not exist.');
    if (uploading) return upload(request, url, body);
    if (!encoded) return list(Object.fromEntries(url.searchParams));
    const name = decodeURIComponent(encoded);
    if (!objects.has(name)) return failure(404, `No such object: ${bucket}/${name}`);
    if (request.method === 'GET')
      return { body: url.searchParams.get('alt') === 'media' ? objects.get(name) : resource(name) };
    objects.delete(name);
    return { status: 204, body: Buffer.alloc(0) };
  }

  const server = http.createServer(async (request, response) => {
    const received = await buffer(request).catch(() => {});
    if (!received) return;
    const { status = 200, headers, body } = answer(request, received);
    const raw = Buffer.isBuffer(body);
    response.writeHead(status, { 'content-type': raw ? 'application/octet-stream' : 'application/json', ...headers });
    response.end(raw ? body : JSON.stringify(body));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { port: server.address().port, objects, statuses, stop: () => server.close().closeAllConnections() };
}
