// `npm run bench -- [--full] [--growth | --shapes] [--only PATTERN] [--chart FILE]`

import fs from 'node:fs';
import os from 'node:os';
import { parseArgs } from 'node:util';
import { authorRows } from './authors.ts';
import { captureRows, writeRows } from './capture.ts';
import { checkoutRows } from './checkout.ts';
import { erasureRows } from './erasure.ts';
import { failoverRows } from './failover.ts';
import { followRows } from './follow.ts';
import { growthTables } from './growth.ts';
import { historyRows } from './history.ts';
import { indexRows } from './indexes.ts';
import { branchRows, cliRows, mergeRows } from './jobs.ts';
import { longLogRows } from './long-log.ts';
import { maskRows, referenceRows } from './masks.ts';
import { queryRows } from './queries.ts';
import { repairRows } from './repair.ts';
import { replicaRows } from './replica.ts';
import { chart, HEADER, heading, isMet, line } from './report.ts';
import { startBenchMongod } from './rig.ts';
import { routerRows } from './routers.ts';
import { shapeTables } from './shapes.ts';
import { stagingRows } from './staging.ts';
import { suiteRows } from './suites.ts';
import { trafficRows } from './traffic.ts';
import { updateRows } from './updates.ts';
import { wireRows } from './wire.ts';

const SIZES = {
  quick: { rounds: 3, sampleMs: 500, events: 50_000, documents: 100_000 },
  full: { rounds: 9, sampleMs: 1000, events: 200_000, documents: 1_000_000 },
};
const GROUPS = {
  'The proxy': { proxy: wireRows },
  Capture: { capture: captureRows, updates: updateRows, writes: writeRows, authors: authorRows },
  'Checkouts and sandboxes': { checkout: checkoutRows, suites: suiteRows },
  History: { history: historyRows, log: longLogRows, branches: branchRows, queries: queryRows, cli: cliRows },
  'Merges and repair': {
    merges: mergeRows,
    staging: stagingRows,
    indexes: indexRows,
    traffic: trafficRows,
    repair: repairRows,
  },
  'Sources, masks and erasure': {
    follow: followRows,
    masks: maskRows,
    references: referenceRows,
    erasure: erasureRows,
  },
  'A cluster': { routers: routerRows, failover: failoverRows, replica: replicaRows },
};

const flag = { type: 'boolean' } as const;
const { values } = parseArgs({
  options: {
    full: flag,
    growth: flag,
    shapes: flag,
    only: { type: 'string', default: '.' },
    chart: { type: 'string' },
  },
});
const size = values.full ? SIZES.full : SIZES.quick;
const only = new RegExp(values.only, 'i');
console.log(
  `${os.availableParallelism()} cores (${os.cpus()[0].model}), ${Math.round(os.totalmem() / 2 ** 30)} GiB, Node ${process.versions.node}\n`,
);

if (values.growth || values.shapes) {
  const tables = values.growth ? growthTables : shapeTables;
  await using mongod = await startBenchMongod();
  for await (const table of tables(mongod, size, only)) console.log(table);
} else {
  const rows = [];
  console.log(HEADER);
  for (const [title, group] of Object.entries(GROUPS)) {
    const suites = Object.entries(group).filter(([name]) => only.test(name));
    if (suites.length > 0)
      console.log(
        heading(
          title,
          suites.map(([name]) => name),
        ),
      );
    for (const [, suite] of suites) {
      // A fresh server, so that no suite pays for another's checkpoints.
      await using mongod = await startBenchMongod();
      for await (const row of suite(mongod, size)) {
        rows.push(row);
        console.log(line(row));
      }
    }
  }
  if (values.chart) fs.writeFileSync(values.chart, chart(rows));
  process.exitCode = rows.every(isMet) ? 0 : 1;
}
