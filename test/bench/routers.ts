import { once } from 'node:events';
import net from 'node:net';
import { deserialize, serialize } from 'bson';
import { pino } from 'pino';
import { opMsg } from '../../proxy/wire/message.ts';
import { createClient } from '../../src/surfaces/client/index.ts';
import { startMember } from '../../src/surfaces/serve.ts';
import { MAJORITY } from '../../src/upstream/documents.ts';
import { settingsFor } from '../support/tilde.ts';
import { startNodes } from './nodes.ts';
import { measureProxy } from './proxy.ts';
import { interleave, peakMiBOf, timed } from './rig.ts';

const CONNECTIONS = 2000;
const ROUTERS = 20;
const SHUTS = 20;

async function projectAt(api, name) {
  const { alias } = await api.project.create({ name });
  return { alias, database: (await api.checkout({ alias })).database };
}

/** With bare sockets, since a driver would take minutes to fill such a pool. */
async function memoryMiB(nodes, alias) {
  await using router = await nodes.route();
  using stack = new DisposableStack();
  const request = opMsg(serialize({ find: 'c', limit: 1, $db: alias }), 0);
  const ask = (socket) => (socket.write(request), once(socket, 'data'));
  const sockets = [];
  while (sockets.length < CONNECTIONS) {
    const socket = net.connect(Number(new URL(router.uri).port), '127.0.0.1');
    sockets.push(stack.adopt(socket, () => void socket.destroy()));
    if (!deserialize((await ask(socket))[0].subarray(21)).ok) throw new Error('The router has refused a read.');
  }
  for (let round = 0; round < 20; round++) await Promise.all(sockets.map(ask));
  return peakMiBOf(router.pid);
}

/** Its leader runs in this process, since no operation does nothing but shut a gate. */
async function gateRow(mongod, nodes, rounds) {
  await using stack = new AsyncDisposableStack();
  const { name, token, store, newDirectory } = nodes;
  const settings = settingsFor({ upstream: mongod.uri, token, cluster: { name }, stateDir: newDirectory(), store });
  const server = stack.adopt(await startMember(settings, pino({ level: 'error' })), (each) => each.close());
  const { database } = await projectAt(createClient({ server: server.adminUrl, token }), 'gated');
  for (let count = 0; count < ROUTERS; count++) stack.use(await nodes.route());
  const { proxy } = server.tilde;
  const plain = mongod.client.db('plain').collection('c');
  async function meanMs(step, after = async () => {}) {
    let ms = 0;
    for (let count = 0; count < SHUTS; count++, await after()) ms += await timed(step);
    return ms / SHUTS;
  }
  const open = () => (proxy.open(database), proxy.applied());
  const samples = await interleave(
    rounds,
    () => meanMs(() => proxy.shut(database), open),
    () => meanMs(() => plain.insertOne({}, { writeConcern: MAJORITY })),
  );
  const work = `Shutting a gate on ${ROUTERS} idle routers`;
  return { work, against: 'a majority write', unit: 'ms', most: 10, ...samples };
}

export async function* routerRows(mongod, { rounds, sampleMs }) {
  await using nodes = startNodes(mongod);
  yield await gateRow(mongod, nodes, rounds);

  // In this process, a leader's work would hold up the client that is being timed.
  const { api } = await nodes.serve();
  const [subject, baseline] = [await projectAt(api, 'subject'), await projectAt(api, 'baseline')];
  const work = `A router's memory with ${CONNECTIONS.toLocaleString('en')} connections`;
  yield { work, peakMiB: await memoryMiB(nodes, subject.alias), limitMiB: 120 };

  const router = await nodes.route();
  const results = await measureProxy({
    upstream: { port: mongod.port, database: baseline.database },
    tilde: { port: Number(new URL(router.uri).port), database: subject.alias },
    settle: () => api.log({ ref: subject.alias, limit: 1 }),
    ...{ rounds: rounds * 2, sampleMs },
  });
  const rates = (samples) => samples.map(({ perSecond }) => perSecond);
  for (const { work: each, haproxy, tilde } of results) {
    const row = { work: `Through a router: ${each}`, against: 'HAProxy', unit: '/s', least: 0.9 };
    yield { ...row, subject: rates(tilde), baseline: rates(haproxy) };
  }
}
