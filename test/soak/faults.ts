// Each fault strikes, lasts a moment, and is healed by the time it returns. Its weight is its share of a run.
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

const LIVE_COPIES = "SELECT b.name, c.database FROM copies c JOIN branches b ON b.id = c.branch WHERE c.role = 'live'";

/** Capture has these to catch up on, or to find by a rescan. */
async function writePastTheProxy({ server, upstream, load }) {
  const databases = new Map(server.rows(LIVE_COPIES).map(({ name, database }) => [name, database]));
  for (const teller of load.tellers()) {
    if (databases.has(teller.name))
      await teller.insert(upstream.client.db(databases.get(teller.name), { timeoutMS: 3000 })).catch(() => {});
  }
}

export const faults = {
  'kill-tilde': {
    weight: 3,
    async strike(rig) {
      await rig.server.kill();
      await writePastTheProxy(rig);
      // With nothing cached, reads need the store too.
      fs.rmSync(path.join(rig.server.stateDir, 'cache'), { recursive: true, force: true });
      await rig.server.start();
    },
  },
  'kill-mongod': {
    weight: 1,
    strike: async ({ upstream }) => (await upstream.primary()).killAndRestart(),
  },
  'step-down': {
    weight: 3,
    strike: ({ upstream }) => upstream.stepDown(),
  },
  'cut-upstream': {
    weight: 4,
    strike: ({ upstream }) => upstream.members.forEach(({ relay }) => relay.cut()),
  },
  'cut-clients': {
    weight: 3,
    strike: ({ front }) => front.cut(),
  },
  'disk-full': {
    weight: 3,
    needs: 'disk',
    async strike({ server, disk }, random) {
      server.shrinkLog();
      using _full = disk.fill(random.below(32) * 4096);
      await sleep(random.between(400, 1200));
    },
  },
  'oplog-lost': {
    weight: 1,
    async strike(rig) {
      await rig.server.kill();
      await writePastTheProxy(rig);
      await rig.upstream.rollOplog();
      await rig.server.start();
    },
  },
  'store-stalled': {
    weight: 2,
    needs: 'store',
    async strike({ store, server }, random) {
      using _stalled = store.stall();
      // Whatever else is going on, this needs the store.
      server.api.snapshot.create({ ref: 'bank~main' }).catch(() => {});
      await sleep(random.between(500, 1500));
      if (random.below(2)) store.cut();
    },
  },
};
