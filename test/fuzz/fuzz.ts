import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { Worker } from 'node:worker_threads';
import { MAX_INPUT_BYTES } from './mutate.ts';

const HEAP_MIB = 256;
/** Buffers lie outside the heap. */
const GROWTH_MIB = 1024;
const INPUT_MS = 2000;

/** Each exports `seeds`, and `run`, which returns whether it accepted an input, and throws unless it refused cleanly. */
export const targets = fs.readdirSync(path.join(import.meta.dirname, 'targets')).map((file) => path.parse(file).name);

export async function fuzz(target, { seed, seconds }) {
  const share = (bytes) => new SharedArrayBuffer(bytes);
  const shared = {
    runs: new Uint32Array(share(4)),
    length: new Uint32Array(share(4)),
    input: new Uint8Array(share(MAX_INPUT_BYTES)),
  };
  const worker = new Worker(new URL('./worker.ts', import.meta.url), {
    workerData: { target, seed, seconds, shared },
    resourceLimits: { maxOldGenerationSizeMb: HEAP_MIB },
    execArgv: ['--disable-warning=ExperimentalWarning'],
  });
  const mostBytes = process.memoryUsage.rss() + GROWTH_MIB * 2 ** 20;
  const exceeded = Promise.withResolvers<never>();
  let lastRuns = 0;
  using _watchdog = setInterval(() => {
    const runs = Atomics.load(shared.runs, 0);
    if (runs > 0 && runs === lastRuns) exceeded.reject(new Error(`An input took over ${INPUT_MS} ms.`));
    if (process.memoryUsage.rss() > mostBytes) exceeded.reject(new Error(`Memory grew by over ${GROWTH_MIB} MiB.`));
    lastRuns = runs;
  }, INPUT_MS);
  const [result] = await Promise.race([once(worker, 'message'), exceeded.promise]).catch((error) => [
    { findings: [{ problem: error.stack, input: shared.input.slice(0, shared.length[0]) }] },
  ]);
  await worker.terminate();
  const findings = result.findings.map(({ problem, input }) => ({ problem, hex: Buffer.from(input).toString('hex') }));
  return { ...result, runs: shared.runs[0], findings };
}
