import { Option, program } from 'commander';
import { wholeNumber } from '../support/whole-number.ts';
import { faults } from './faults.ts';
import { soak } from './soak.ts';

const options = program
  .name('npm run soak --')
  .description('Runs a bank on Tilde while faults strike, and checks that nothing was lost.')
  .option('--seed <n>', 'fixes the faults, writes and operations', wholeNumber, 1)
  .option('--faults <n>', 'how many faults to cause', wholeNumber, 100)
  .option('--seconds <n>', 'cause no more faults after this long', wholeNumber, 900)
  .option('--members <n>', 'the size of the replica set', wholeNumber, 3)
  .addOption(new Option('--kinds <kind...>', 'only these faults').choices(Object.keys(faults)))
  .option('--local-store', 'keep chunks in the state directory, where the disk fills, and not in a store that stalls')
  .option('--barrier', 'serve with --barrier')
  .parse()
  .opts();

// An ordinary exit ends the servers and unmounts the disk.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

const say = (line) => console.log(`${new Date().toISOString().slice(11, 23)} ${line}`);
const { problems, counts, leftOut, directory } = await soak({ ...options, say });
for (const [group, named] of Object.entries(counts)) {
  const list = Object.entries(named).map(([name, count]) => `${name} ${count}`);
  console.log(`${group}: ${list.sort().join(', ') || 'none'}`);
}
if (leftOut.length > 0)
  console.log(`Left out, for lack of a remote store or the right to mount: ${leftOut.join(', ')}`);
const struck = Object.values(counts.faults).reduce((sum, count) => sum + count, 0);
if (problems.length > 0) console.log(`Failed with ${problems.length} problems. Logs and state are in ${directory}`);
else console.log(`Survived ${struck} faults with seed ${options.seed}.`);
// After a failure, a client may still be retrying.
process.exit(problems.length > 0 ? 1 : 0);
