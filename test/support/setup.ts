// Runs once before all test files. Workers inherit the variables that it sets.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { findMongod } from '../../src/upstream/embedded/binary.ts';
import { startMongod } from './mongod.ts';

export default async function setup() {
  process.env.TILDE_MONGOD = await findMongod(console.error);
  // A developer's own settings must not point a test at their real server.
  for (const name of Object.keys(process.env)) {
    if (name.startsWith('TILDE_') && name !== 'TILDE_MONGOD' && !name.startsWith('TILDE_TEST_')) {
      delete process.env[name];
    }
  }
  const mongod = await startMongod();
  process.env.TILDE_TEST_UPSTREAM = mongod.uri;
  // Each test file, proxy thread and child process would otherwise compile the same sources again.
  const compiled = fs.mkdtempSync(path.join(os.tmpdir(), 'tilde-compiled-'));
  process.env.NODE_COMPILE_CACHE = compiled;
  return async () => {
    await mongod.stop();
    fs.rmSync(compiled, { recursive: true, force: true, maxRetries: 3 });
  };
}
