// One run: a load, faults one after another, and then every check. The seed fixes all choices, but not the timing.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { MongoClient } from 'mongodb';
// The soak's own clients meet closing sockets too.
import '../../src/upstream/closed-sockets.ts';
import { startMongod } from '../support/mongod.ts';
import { mountDisk } from './disk.ts';
import { faults } from './faults.ts';
import { leftovers } from './leftovers.ts';
import { MAIN, PROJECT, startLoad } from './load.ts';
import { randomFor } from './random.ts';
import { startRelay } from './relay.ts';
import { startReplicaSet } from './replica-set.ts';
import { startServer } from './server.ts';
import { until } from './until.ts';

/** Three of the server's rounds of tidying. */
const TIDYING_MS = 30_000;

async function startRig(stack, directory, { members, localStore, barrier }, report) {
  const upstream = await startReplicaSet(stack, path.join(directory, 'mongod'), members);
  const storeServer = localStore ? undefined : stack.use(await startMongod());
  const store = storeServer && stack.use(await startRelay(() => storeServer.port));
  const disk = stack.use(mountDisk(path.join(directory, 'disk')));
  const args = [
    ...['--upstream', upstream.uri, '--project', PROJECT],
    ...(store ? ['--store', `mongodb://127.0.0.1:${store.port}/chunks?directConnection=true`] : []),
    ...(barrier ? ['--barrier'] : []),
  ];
  const [stateDir, logPath] = [path.join(directory, 'disk/state'), path.join(directory, 'tilde.log')];
  const server = stack.use(await startServer({ stateDir, logPath, args, report }));
  const front = stack.use(await startRelay(server.port));
  const client = stack.use(new MongoClient(`mongodb://127.0.0.1:${front.port}`));
  return { upstream, store, disk, server, front, client };
}

/** A fault has been survived once a client has written again, and capture has caught up with that. */
async function recovery({ server, upstream, load }, kind) {
  await upstream.primary();
  const [{ acknowledged }] = load.tellers();
  const before = acknowledged.size;
  await until(`a write after ${kind}`, () => acknowledged.size > before);
  await until(`capture after ${kind}`, async () => (await server.api.status({ alias: MAIN })).capture === 'ok');
}

async function checkAtRest(rig, report) {
  await rig.load.check();
  (await rig.server.api.verify()).problems.forEach(report);
  const deadlineMs = Date.now() + TIDYING_MS;
  while ((await leftovers(rig)).length > 0 && Date.now() < deadlineMs) await sleep(500);
  (await leftovers(rig)).forEach(report);
}

/** It stops striking after `faults` faults or `seconds`, or at the first problem. Its files stay if there was one. */
export async function soak(options) {
  const { seed, kinds = Object.keys(faults), say = () => {} } = options;
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'tilde-soak-'));
  const problems = [];
  const counts: Record<string, Record<string, number>> = {
    faults: {},
    writes: {},
    operations: {},
    refusals: {},
    checked: {},
  };
  const count = (group, name, amount = 1) => void (counts[group][name] = (counts[group][name] ?? 0) + amount);
  function report(problem) {
    problems.push(problem);
    say(`PROBLEM: ${problem}`);
  }
  let leftOut = [];
  {
    await using stack = new AsyncDisposableStack();
    const parts = await startRig(stack, directory, options, report);
    const load = stack.use(await startLoad({ api: parts.server.api, client: parts.client, seed, report, count }));
    const rig = { ...parts, load };
    leftOut = kinds.filter((kind) => faults[kind].needs && !rig[faults[kind].needs]);
    const weights = kinds.filter((kind) => !leftOut.includes(kind)).map((kind) => [kind, faults[kind].weight]);
    const random = randomFor(seed, 'faults');
    const deadlineMs = Date.now() + options.seconds * 1000;
    try {
      if (weights.length === 0) throw new Error(`None of these faults can be caused here: ${kinds.join(', ')}.`);
      for (const kind of random.deal(Object.fromEntries(weights)).take(options.faults)) {
        await sleep(random.between(100, 700));
        if (problems.length > 0 || Date.now() > deadlineMs) break;
        const startedMs = Date.now();
        {
          using _rush = load.rush();
          await sleep(random.between(30, 120));
        }
        await faults[kind].strike(rig, random);
        await recovery(rig, kind);
        count('faults', kind);
        say(`${kind}: recovered in ${Date.now() - startedMs} ms`);
      }
      await load.stop();
      await checkAtRest(rig, report);
    } catch (error) {
      report(error.message);
    }
    if (problems.length > 0) fs.cpSync(rig.server.stateDir, path.join(directory, 'state'), { recursive: true });
  }
  if (problems.length === 0) fs.rmSync(directory, { recursive: true });
  return { problems, counts, leftOut, directory };
}
