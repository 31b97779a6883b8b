// All that goes on while faults strike: a teller on each branch, an operator, and the audit with GC behind it.
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode } from '../../src/base/errors.ts';
import { Audit, documentsAt, hashOf, OUTAGES, patiently } from './audit.ts';
import { BOOKS, openAccounts, Teller } from './bank.ts';
import { randomFor } from './random.ts';

export const PROJECT = 'bank';
export const MAIN = `${PROJECT}~main`;
const OPERATIONS = { merge: 6, reset: 4, index: 2, snapshot: 2, pin: 1, release: 1, retire: 1 };
/** Right answers to an operation that a write, a gap or GC has overtaken. */
const REFUSALS = ['STALE', 'CONFLICT', 'HISTORY_GAP', 'HISTORY_RECLAIMED', 'POSITION_INVALID'] as const;
/** GC keeps this much beyond what the audit has not yet read, since a fault may delay it. */
const RETENTION_MARGIN_S = 20;

export async function startLoad({ api, client, seed, report, count }) {
  const random = randomFor(seed, 'operator');
  /** By book. */
  const open = new Map();
  const retired = new Set();
  const pins = new Map();
  let stopping = false;
  let rushing = false;
  let named = 0;

  async function serve(branch) {
    const { teller } = branch;
    const own = randomFor(seed, teller.name);
    const db = client.db(teller.alias);
    while (!stopping && open.get(teller.book) === branch) {
      await (own.below(2) ? teller.transfer(db, own) : teller.insert(db)).then(
        () => count('writes', 'acknowledged'),
        (error) => count('writes', `failed with ${error.codeName ?? error.code ?? error.name}`),
      );
      for (let naps = own.between(5, 25); naps > 0 && !rushing; naps--) await sleep(20);
    }
  }

  function openBranch(alias, book, start) {
    const teller = new Teller(alias, book);
    const branch = { alias, teller, audit: new Audit(api, teller, start, report), positions: [], served: undefined };
    open.set(book, branch);
    branch.served = serve(branch);
  }

  /** An answer that no fault explains is a problem. */
  async function attempt(name, work) {
    try {
      count('operations', (await work()) === false ? `${name} left out` : name);
    } catch (error) {
      count('refusals', error.code);
      if (!hasCode(error, ...OUTAGES, ...REFUSALS)) report(`${name} failed with ${error.code}: ${error.message}`);
    }
  }

  const hashPin = (ref) => hashOf((collection) => documentsAt(api, ref, collection));
  const anyBranch = () => random.pick([...open.values()]);
  const anyFork = () => open.get(random.between(1, BOOKS - 1));

  const operations = {
    async fork(book) {
      const alias = `${PROJECT}~b${++named}`;
      const { base } = await patiently('a fork', () => api.branch.create({ alias, ifNotExists: true }));
      openBranch(alias, book, base);
    },
    async merge() {
      const { plan, conflicts } = await api.merge.preview({ alias: anyFork().alias });
      // Taking one side of a balance would not conserve money, and that is not Tilde's fault.
      return conflicts === 0 && (await api.merge.apply({ plan }));
    },
    async reset() {
      const { alias, positions } = anyBranch();
      positions.push((await api.status({ alias })).head);
      const [lsn] = positions.splice(-random.between(1, 2));
      await sleep(random.below(300));
      await api.reset({ alias, to: `${alias}:${lsn}` });
      positions.push(lsn);
    },
    /** A merge that changes the catalog takes several steps, behind the gate. */
    async index() {
      const { alias, teller } = anyFork();
      const receipts = client.db(alias).collection('receipts');
      const name = `book${teller.book}`;
      try {
        await ((await receipts.indexExists(name)) ? receipts.dropIndex(name) : receipts.createIndex(name, { name }));
      } catch {
        // Drivers repeat neither after a fault.
        return false;
      }
    },
    snapshot: () => api.snapshot.create({ ref: anyBranch().alias }),
    async pin() {
      const { ref } = await api.pin.create({ ref: anyBranch().alias, name: `p${++named}` });
      pins.set(ref, await hashPin(ref));
    },
    release: () => api.release({ alias: anyFork().alias }),
    retire() {
      const branch = anyFork();
      open.delete(branch.teller.book);
      retired.add(branch);
    },
  };

  async function operate() {
    for (const name of random.deal(OPERATIONS)) {
      if (stopping) return;
      const vacant = [...Array(BOOKS).keys()].find((book) => !open.has(book));
      await (vacant ? attempt('fork', () => operations.fork(vacant)) : attempt(name, operations[name]));
      if (!rushing) await sleep(random.between(20, 300));
    }
  }

  /** A pin is read from history, and from a working copy through the proxy. */
  async function checkPin(ref, throughProxy) {
    const hashes = [await hashPin(ref)];
    if (throughProxy) hashes.push(await hashOf((name) => client.db(ref).collection(name).find().sort('_id').toArray()));
    if (hashes.some((hash) => hash !== pins.get(ref))) report(`Pin ${ref} no longer has its first hash.`);
    count('checked', 'pins');
  }

  async function close({ served, audit }) {
    await served;
    await audit.finish();
    count('checked', 'positions', audit.positions);
    count('checked', 'gaps', audit.gaps.length);
  }

  async function remove(branch) {
    const { alias } = branch;
    await close(branch);
    const listed = await patiently('the pins', () => api.pin.list({ project: PROJECT, limit: 10_000 }));
    for (const { ref } of listed.pins.filter((pin) => pin.ref.startsWith(`${alias}:`))) {
      if (pins.has(ref)) await checkPin(ref, false);
      pins.delete(ref);
      // The answer to an earlier try may have been lost.
      const gone = (error) => hasCode(error, 'NOT_FOUND') || Promise.reject(error);
      await patiently(`deleting ${ref}`, () => api.pin.delete({ ref }).catch(gone));
    }
    await patiently(`deleting ${alias}`, () => api.branch.delete({ alias, ifExists: true }));
    retired.delete(branch);
  }

  async function inspect() {
    while (!stopping) {
      const startedMs = Date.now();
      for (const { audit } of [...open.values(), ...retired]) await audit.advance();
      for (const branch of [...retired]) await remove(branch);
      const retention = `${Math.ceil((Date.now() - startedMs) / 1000) + RETENTION_MARGIN_S}s`;
      await attempt('gc', async () =>
        count('checked', 'entries reclaimed', (await api.gc({ project: PROJECT, retention })).entries),
      );
      await sleep(2000);
    }
  }

  await openAccounts(client.db(MAIN));
  openBranch(MAIN, 0, (await api.status({ alias: MAIN })).head);
  const loops = Promise.all([operate(), inspect()].map((loop) => loop.catch((error) => report(error.message))));

  return {
    tellers: () => [...open.values()].map(({ teller }) => teller),
    /** Everyone works flat out until this is disposed, so that a fault meets work in flight. */
    rush() {
      rushing = true;
      return { [Symbol.dispose]: () => (rushing = false) };
    },
    async stop() {
      stopping = true;
      await Promise.all([loops, ...[...open.values(), ...retired].map(({ served }) => served)]);
    },
    async check() {
      for (const branch of [...open.values(), ...retired]) await close(branch);
      for (const ref of pins.keys()) await checkPin(ref, true);
    },
    [Symbol.dispose]: () => (stopping = true),
  };
}
