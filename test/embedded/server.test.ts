import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { MongoClient } from 'mongodb';
import pino from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { startEmbedded } from '../../src/upstream/embedded/server.ts';
import { temporaryDirectory } from '../support/temporary.ts';

const log = pino({ level: 'silent' });
const portOf = (uri) => Number(new URL(uri).port);

async function start(stateDir) {
  const embedded = await startEmbedded(stateDir, log);
  onTestFinished(() => embedded.stop());
  return embedded;
}

async function insert(uri, _id) {
  await using client = await MongoClient.connect(uri);
  const notes = client.db('app').collection('notes');
  await notes.insertOne({ _id });
  return await notes.distinct('_id');
}

test('keeps its data and its port across restarts, and moves when the port is taken', async () => {
  const stateDir = temporaryDirectory();
  const first = await start(stateDir);
  await insert(first.uri, 1);
  await first.stop();
  const second = await start(stateDir);
  expect(second.uri).toBe(first.uri);
  expect(await insert(second.uri, 2)).toEqual([1, 2]);
  await second.stop();

  const squatter = net.createServer((socket) => socket.destroy()).listen(portOf(first.uri), '127.0.0.1');
  onTestFinished(() => void squatter.close());
  await once(squatter, 'listening');
  const third = await start(stateDir);
  expect(third.uri).not.toBe(first.uri);
  expect(await insert(third.uri, 3)).toEqual([1, 2, 3]);
});

test("ends after its owner's kill -9, and does not block the next start", async () => {
  const stateDir = temporaryDirectory();
  const script = `
    const { startEmbedded } = await import(process.argv[1]);
    console.log((await startEmbedded(process.argv[2], { info() {}, warn() {} })).uri);`;
  const module = new URL('../../src/upstream/embedded/server.ts', import.meta.url).href;
  const owner = spawn(process.execPath, ['-e', script, module, stateDir], { stdio: ['ignore', 'pipe', 'inherit'] });
  onTestFinished(() => void owner.kill('SIGKILL'));
  await insert(String((await once(owner.stdout, 'data'))[0]).trim(), 1);
  owner.kill('SIGKILL');
  // The next mongod gets the data directory's lock only if the first has ended.
  expect(await insert((await start(stateDir)).uri, 2)).toEqual([1, 2]);
});

test('reports a mongod that dies, and recovers its data', async () => {
  const stateDir = temporaryDirectory();
  const first = await start(stateDir);
  await insert(first.uri, 1);
  process.kill(Number(fs.readFileSync(path.join(stateDir, 'mongodb/data/mongod.lock'), 'utf8')), 'SIGKILL');
  expect(await first.failed).toMatchObject({
    code: 'UPSTREAM_UNAVAILABLE',
    message: expect.stringContaining('SIGKILL'),
  });
  expect(await insert((await start(stateDir)).uri, 2)).toEqual([1, 2]);
});

test('says why a mongod does not start', async () => {
  const stateDir = temporaryDirectory();
  const binary = path.join(stateDir, 'broken mongod');
  fs.writeFileSync(binary, '#!/bin/sh\necho "libssl.so is missing" >&2\nexit 127\n', { mode: 0o755 });
  vi.stubEnv('TILDE_MONGOD', binary);
  onTestFinished(() => void vi.unstubAllEnvs());
  await expect(startEmbedded(stateDir, log)).rejects.toThrow('ended with status 127: libssl.so is missing');
});
