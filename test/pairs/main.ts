import { Option, program } from 'commander';
import { randomFor } from '../soak/random.ts';
import { wholeNumber } from '../support/whole-number.ts';
import { isCall } from './conductor.ts';
import { operations } from './operations.ts';
import { startPairs } from './pair.ts';

const names = Object.keys(operations);
const options = program
  .name('npm run pairs --')
  .description('Runs each pair of operations, with the first held at each of its steps while the second runs.')
  .addOption(new Option('--first <operation...>', 'only these are held').choices(names).default(names, 'all'))
  .addOption(new Option('--second <operation...>', 'only these run meanwhile').choices(names).default(names, 'all'))
  .option('--step <step>', 'hold only at this step')
  .addOption(
    new Option('--only <steps>', "hold only at the server's hooks, or at its calls").choices(['hooks', 'calls']),
  )
  .option('--shards <n>', 'split the cases into this many parts', wholeNumber, 1)
  .option('--shard <n>', 'run this part, from 1', wholeNumber, 1)
  .option('--seed <n>', 'fixes the order of the cases, and so the parts', wholeNumber, 1)
  .option('--seconds <n>', 'begin no more cases after this long', wholeNumber)
  .option('--log', "print the server's warnings for each case that fails")
  .parse()
  .opts();
if (options.shard < 1 || options.shard > options.shards) program.error('error: --shard must be from 1 to --shards');

const isChosen = (step) => step === (options.step ?? step) && options.only !== (isCall(step) ? 'hooks' : 'calls');
const deadlineMs = Date.now() + (options.seconds ?? Infinity) * 1000;
const meetings = {};
let failed = 0;
function show(title, { problems, logged }) {
  if (problems.length === 0) return;
  failed++;
  console.log([`FAILED ${title}`, ...problems, ...(options.log ? logged : [])].join('\n  '));
}

{
  await using pairs = await startPairs();
  const cases = [];
  for (const first of options.first) {
    const alone = await pairs.record(first);
    show(`${first}, alone`, alone);
    console.log(`${first}: ${alone.steps.join(', ')}`);
    for (const step of alone.steps.filter(isChosen))
      for (const second of options.second) cases.push({ first, step, second });
  }
  // A case's place depends on its name alone, so that shards agree even if their recordings differ.
  const placed = cases.map((each) => ({
    ...each,
    place: randomFor(options.seed, JSON.stringify(each)).below(2 ** 30),
  }));
  const own = placed.filter(({ place }) => place % options.shards === options.shard - 1);
  console.log(`Running ${own.length} of ${cases.length} cases.`);
  for (const { first, step, second } of own.sort((a, b) => a.place - b.place)) {
    if (Date.now() > deadlineMs) break;
    const outcome = await pairs.pair(first, step, second);
    const title = `--first '${first}' --step '${step}' --second '${second}'`;
    show(`${title} (${outcome.meeting})`, outcome);
    if (outcome.meeting === 'waited unseen') console.log(`Slow, or an unknown wait: ${title}`);
    meetings[outcome.meeting] = (meetings[outcome.meeting] ?? 0) + 1;
  }
}
const ran = Object.values<number>(meetings).reduce((sum, count) => sum + count, 0);
const list = Object.entries<number>(meetings).map(([meeting, count]) => `${meeting} ${count}`);
console.log(`${ran} cases ran (${list.join(', ')}), and ${failed} failed.`);
process.exit(failed > 0 || ran === 0 ? 1 : 0);
