// Runs once before all test files. Workers inherit the variables that it sets.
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
  return mongod.stop;
}
