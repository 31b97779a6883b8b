import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import path from 'node:path';
import { describe, expect, test } from 'vitest';
import { TildeError } from '../../src/base/errors.ts';
import { MAX_BODY_DEPTH, MAX_BODY_VALUES } from '../../src/surfaces/http/body.ts';
import { MAX_BODY_BYTES, NDJSON } from '../../src/surfaces/http/protocol.ts';
import { startFakeAdmin } from '../support/fake-admin.ts';
import { temporaryDirectory } from '../support/temporary.ts';

const failure = async (response) => [response.status, (await response.json()).error.code];
const post = (body) => ({ method: 'POST', body });
const untilAborted = async (signal) => {
  if (!signal.aborted) await once(signal, 'abort');
  signal.throwIfAborted();
};

async function readUntil(reader, pattern) {
  let text = '';
  while (!pattern.test(text)) {
    const { value, done } = await reader.read();
    if (done) throw new Error(`The reply ended after ${text}`);
    text += Buffer.from(value).toString();
  }
  return text;
}

describe('access', () => {
  test('every path under /api/v1 needs the token, whether it exists or not', async () => {
    const admin = await startFakeAdmin();
    for (const route of ['', '/', '/projects', '/openapi.json', '/nothing/here']) {
      for (const headers of [{}, { authorization: 'Bearer wrong' }, { authorization: admin.token }]) {
        for (const method of ['GET', 'POST']) {
          expect(await failure(await fetch(`${admin.url}/api/v1${route}`, { method, headers }))).toEqual([
            401,
            'UNAUTHORIZED',
          ]);
        }
      }
    }
    expect((await fetch(`${admin.url}/%61pi/v1/projects`)).status).toBe(401);
    expect(admin.calls).toEqual([]);
    expect(await failure(await admin.api('/nothing/here'))).toEqual([404, 'NOT_FOUND']);
  });

  test('health and metrics are open, and /readyz gives the reason', async () => {
    let reason = 'capture has not started';
    const { url } = await startFakeAdmin(undefined, { ready: () => reason });
    const waiting = await fetch(`${url}/readyz`);
    expect([waiting.status, await waiting.text()]).toEqual([503, 'capture has not started\n']);
    expect((await fetch(`${url}/healthz`)).status).toBe(200);
    reason = null;
    expect((await fetch(`${url}/readyz`)).status).toBe(200);
    expect(await (await fetch(`${url}/metrics`)).text()).toBe('tilde_up 1\n');
  });

  test('a scrape token opens /metrics and nothing else', async () => {
    const { url } = await startFakeAdmin(undefined, { metricsToken: 'scrape' });
    const headers = { authorization: 'Bearer scrape' };
    expect((await fetch(`${url}/metrics`)).status).toBe(401);
    expect((await fetch(`${url}/metrics`, { headers })).status).toBe(200);
    expect((await fetch(`${url}/api/v1/projects`, { headers })).status).toBe(401);
  });

  test("the console's files need no token, and come with a content security policy", async () => {
    const consoleRoot = temporaryDirectory();
    fs.writeFileSync(path.join(consoleRoot, 'index.html'), '<title>Tilde</title>');
    const { url } = await startFakeAdmin(undefined, { consoleRoot });
    const page = await fetch(url);
    expect(await page.text()).toBe('<title>Tilde</title>');
    expect(page.headers.get('content-security-policy')).toMatch(/^default-src 'self';/);
    expect(await failure(await fetch(`${url}/missing.js`))).toEqual([404, 'NOT_FOUND']);
  });

  test('a port that is taken is refused with the flag to change', async () => {
    const { port } = await startFakeAdmin();
    await expect(startFakeAdmin(undefined, { address: { host: '127.0.0.1', port } })).rejects.toMatchObject({
      code: 'STARTUP_FAILED',
      hint: expect.stringContaining('--admin'),
    });
  });
});

describe('input', () => {
  test('text in the path and the query takes the type of its argument', async () => {
    const admin = await startFakeAdmin();
    await admin.api('/refs/shop~main%3A15m%20ago/log?limit=5&id=42&collection=2024');
    await admin.api('/merges/12?unresolved');
    await admin.api('/projects/7?yes=false', { method: 'DELETE' });
    await admin.api('/branches/shop/undo?dryRun=true', post('{"from": 3}'));
    expect(admin.calls.map((call) => call.input)).toEqual([
      { ref: 'shop~main:15m ago', limit: 5, id: '42', collection: '2024' },
      { plan: 12, unresolved: true },
      { name: '7', yes: false },
      { alias: 'shop', dryRun: true, from: 3 },
    ]);
  });

  test('an argument with two values is refused', async () => {
    const admin = await startFakeAdmin();
    expect(await failure(await admin.api('/projects?limit=1&limit=2'))).toEqual([400, 'INVALID_ARGUMENT']);
    expect(await failure(await admin.api('/branches/a/undo', post('{"alias": "b"}')))).toEqual([
      400,
      'INVALID_ARGUMENT',
    ]);
    expect(admin.calls).toEqual([]);
  });

  test('a body may be empty or have a byte-order mark, and keeps 64-bit integers and any field name', async () => {
    const admin = await startFakeAdmin();
    await admin.api('/doctor', { method: 'POST', headers: { 'content-type': 'application/json' } });
    await admin.api(
      '/branches/a/writes',
      post('\ufeff{"put": [{"_id": 9007199254740993, "__proto__": 1, "x": 1e300}]}\r\n'),
    );
    expect(JSON.stringify(admin.calls.map((call) => call.input))).toBe(
      '[{},{"put":[{"_id":{"$numberLong":"9007199254740993"},"__proto__":1,"x":1e+300}],"alias":"a"}]',
    );
  });

  test('a body that is not a JSON object is refused without being quoted', async () => {
    const admin = await startFakeAdmin();
    for (const body of ['{"import": hunter2}', '["hunter2"]', 'null', Buffer.from([0x7b, 0xff, 0x7d])]) {
      const response = await admin.api('/projects', post(body));
      expect(response.status).toBe(400);
      expect(await response.text()).not.toContain('hunter2');
    }
    expect(await failure(await admin.api('/refs/%E0%A4%A/log'))).toEqual([400, 'INVALID_ARGUMENT']);
  });

  test('depth, count and size have limits, and brackets in strings do not count', async () => {
    const admin = await startFakeAdmin();
    const nested = (depth) => `{"put":${'['.repeat(depth - 1)}${']'.repeat(depth - 1)}}`;
    const send = (body) => admin.api('/branches/a/writes', post(body));
    expect((await send(nested(MAX_BODY_DEPTH))).status).toBe(200);
    expect((await send(JSON.stringify({ put: [`\\"${'['.repeat(1000)}`] }))).status).toBe(200);
    expect(await failure(await send(nested(MAX_BODY_DEPTH + 1)))).toEqual([413, 'LIMIT_EXCEEDED']);
    expect(await failure(await send(`{"put":[${'1,'.repeat(MAX_BODY_VALUES)}1]}`))).toEqual([413, 'LIMIT_EXCEEDED']);

    const headers = { authorization: `Bearer ${admin.token}`, 'content-length': MAX_BODY_BYTES + 1 };
    const request = http.request(`${admin.url}/api/v1/projects`, { method: 'POST', headers });
    request.flushHeaders();
    const [response] = await once(request, 'response');
    expect(response.statusCode).toBe(413);
    request.destroy();
  });
});

describe('replies', () => {
  test('an error keeps its code, and an unexpected one is logged', async () => {
    const admin = await startFakeAdmin((name) => {
      throw name === 'status' ? new TildeError('PROTECTED', 'It is protected.', 'Unprotect it.') : new Error('Broke');
    });
    const refused = await admin.api('/status', { headers: { accept: NDJSON } });
    expect(refused.status).toBe(409);
    expect(await refused.json()).toEqual({
      error: { code: 'PROTECTED', message: 'It is protected.', hint: 'Unprotect it.' },
    });
    expect(admin.logged).toEqual([]);
    expect(await failure(await admin.api('/projects'))).toEqual([500, 'INTERNAL']);
    expect(admin.logged).toEqual([expect.stringContaining('Broke')]);
  });

  test('progress arrives while the operation runs, and a late error is the last line', async () => {
    const seen = Promise.withResolvers();
    const admin = await startFakeAdmin(async (_name, _input, call) => {
      call.progress({ step: 'Loading', done: 1, total: 2 });
      await seen.promise;
      throw new TildeError('CORRUPT', 'A chunk is damaged.', 'Restore it.');
    });
    const reader = (await admin.api('/verify', { method: 'POST', headers: { accept: NDJSON } })).body.getReader();
    expect(JSON.parse(await readUntil(reader, /\n/))).toEqual({ progress: { step: 'Loading', done: 1, total: 2 } });
    seen.resolve();
    expect(JSON.parse(await readUntil(reader, /\n/)).error.code).toBe('CORRUPT');
  });

  test('hanging up cancels the operation, and finishing does not', async () => {
    const started = Promise.withResolvers();
    const signals = [];
    const admin = await startFakeAdmin((name, _input, { signal }) => {
      signals.push(signal);
      if (name === 'status') return {};
      started.resolve();
      return untilAborted(signal);
    });
    await (await admin.api('/status')).json();
    const hangUp = new AbortController();
    const request = admin.api('/projects', { ...post('{}'), signal: hangUp.signal });
    await started.promise;
    hangUp.abort();
    await expect(request).rejects.toThrow('aborted');
    await expect(untilAborted(signals[1])).rejects.toThrow('aborted');
    expect(signals[0].aborted).toBe(false);
  });

  test('closing cancels a read and lets a change finish', async () => {
    const finish = Promise.withResolvers();
    const admin = await startFakeAdmin((name, _input, { signal }) =>
      name === 'events' ? untilAborted(signal) : finish.promise,
    );
    const [read, change] = [admin.api('/events?wait=60'), admin.api('/projects', post('{}'))];
    await expect.poll(() => admin.calls.length).toBe(2);
    const closed = admin.close();
    expect(await failure(await read)).toEqual([499, 'CANCELLED']);
    finish.resolve({ name: 'shop' });
    expect(await (await change).json()).toEqual({ name: 'shop' });
    await closed;
  });

  test('server-sent events resume after Last-Event-ID, and otherwise start from now', async () => {
    const all = [1, 2, 3].map((seq) => ({ seq, type: 'line\nbreak' }));
    const admin = await startFakeAdmin((_name, { after = 0, wait }, { signal }) => {
      const events = all.filter((event) => event.seq > after).slice(0, 1);
      return events.length > 0 || !wait ? { events, latest: 3, next: null } : untilAborted(signal);
    });
    const open = (query, headers) =>
      admin.api(`/events${query}`, { headers: { accept: 'text/event-stream', ...headers } });
    const resumed = await open('?after=0', { 'last-event-id': '1' });
    expect(resumed.headers.get('content-type')).toBe('text/event-stream');
    expect(await readUntil(resumed.body.getReader(), /"seq":3.*\n\n/)).toBe(
      `id: 1\n\nid: 2\ndata: ${JSON.stringify(all[1])}\n\nid: 3\ndata: ${JSON.stringify(all[2])}\n\n`,
    );
    expect(await readUntil((await open('', {})).body.getReader(), /\n\n/)).toBe('id: 3\n\n');
    expect(await failure(await open('', { 'last-event-id': 'x' }))).toEqual([400, 'INVALID_ARGUMENT']);
  });
});
