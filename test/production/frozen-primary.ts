// Measures how soon work goes on after the primary freezes: `node test/production/frozen-primary.ts`.
import { setTimeout as sleep } from 'node:timers/promises';
import { MongoClient } from 'mongodb';
import { loginUri, startSecured } from '../support/secured.ts';
import { startTilde } from '../support/tilde.ts';

const TRY_EVERY_MS = 250;

await using upstream = await startSecured({ members: 3 });
await using tilde = await startTilde({ upstream: upstream.uri });
const main = await tilde.project();
await using proxied = new MongoClient(loginUri(tilde.uri, 'root', main));
const insert = (db, w) => () => db.collection('c').insertOne({}, { writeConcern: { w } });
await using direct = new MongoClient(upstream.rootUri);
const work = {
  'direct, w: 1': insert(direct.db('direct'), 1),
  'through Tilde, w: 1': insert(proxied.db(), 1),
  'direct, w: majority': insert(direct.db('direct'), 'majority'),
  'through Tilde, w: majority': insert(proxied.db(), 'majority'),
  capture: () => tilde.parts.capture.barrier(),
};
for (const attempt of Object.values(work)) await attempt();

/** A try that is stuck on the frozen member must not hold up the next. */
async function firstSuccess(attempt) {
  let succeededAt: number | undefined;
  while (succeededAt === undefined) {
    attempt().then(
      () => (succeededAt ??= performance.now()),
      () => {},
    );
    await sleep(TRY_EVERY_MS);
  }
  return succeededAt;
}

const { pid } = await upstream.primary();
process.kill(pid, 'SIGSTOP');
const frozenAt = performance.now();
await Promise.all(
  Object.entries(work).map(async ([name, attempt]) => {
    console.log(`${name}: ${(((await firstSuccess(attempt)) - frozenAt) / 1000).toFixed(1)} s`);
  }),
);
process.kill(pid, 'SIGCONT');
