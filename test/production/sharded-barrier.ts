// Measures the barrier on an idle cluster of two shards: `node test/production/sharded-barrier.ts`.
import { setTimeout as sleep } from 'node:timers/promises';
import { startSharded } from '../support/sharded.ts';
import { startTilde } from '../support/tilde.ts';

const SAMPLES = 50;
const IDLE_MS = 300;

await using cluster = await startSharded();
await using tilde = await startTilde({ upstream: cluster.uri });
await tilde.project();
const times = [];
while (times.length < SAMPLES) {
  await sleep(IDLE_MS);
  const started = performance.now();
  await tilde.parts.capture.barrier();
  times.push(performance.now() - started);
}
times.sort((a, b) => a - b);
const at = (share) => times[Math.ceil(share * SAMPLES) - 1].toFixed(0);
console.log(`Barrier: median ${at(0.5)} ms, 90th percentile ${at(0.9)} ms, slowest ${at(1)} ms`);
