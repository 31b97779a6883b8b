// The loop: mutate, run, and keep what reached something new. The input in hand is shared, for when it never returns.
import { parentPort, workerData } from 'node:worker_threads';
import { edgesSeen, wasNovel, words } from './coverage.ts';
import { mutator } from './mutate.ts';

const { target, seed, seconds, shared } = workerData;
const { seeds, run } = await import(`./targets/${target}.ts`);
const corpus = [];
/** By the place that threw, with the shortest input. */
const findings = new Map();
let accepted = 0;

function attempt(input) {
  shared.input.set(input);
  shared.length[0] = input.length;
  Atomics.add(shared.runs, 0, 1);
  wasNovel();
  try {
    if (run(Buffer.from(input))) accepted++;
    return wasNovel();
  } catch (error) {
    const place = error.stack.match(/file:\S+/)?.[0];
    if (!(findings.get(place)?.input.length <= input.length)) findings.set(place, { problem: error.stack, input });
    return false;
  }
}

for (const input of seeds) {
  attempt(input);
  corpus.push(input);
}
const seededEdges = edgesSeen();
const next = mutator(seed, corpus, [...words]);
for (const endMs = performance.now() + seconds * 1000; performance.now() < endMs; ) {
  const input = next();
  if (attempt(input)) corpus.push(input);
}
parentPort.postMessage({ accepted, seededEdges, edges: edgesSeen(), findings: [...findings.values()] });
