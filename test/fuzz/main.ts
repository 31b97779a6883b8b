import { Argument, program } from 'commander';
import { wholeNumber } from '../support/whole-number.ts';
import { fuzz, targets } from './fuzz.ts';

program
  .name('npm run fuzz --')
  .description("Feeds Tilde's parsers mutated input, guided by coverage. Each must give a result or a clean refusal.")
  .addArgument(new Argument('[target...]', 'only these').choices(targets))
  .option('--seed <n>', 'fixes the inputs', wholeNumber, 1)
  .option('--seconds <n>', 'for each target', wholeNumber, 60)
  .parse();

for (const target of program.args.length > 0 ? program.args : targets) {
  const { runs, accepted = '?', edges = '?', findings } = await fuzz(target, program.opts());
  console.log(`${target}: ${runs} inputs, ${accepted} accepted, ${edges} edges, ${findings.length} findings`);
  for (const { problem, hex } of findings) console.log(`${problem}\ninput: ${hex}\n`);
  if (findings.length > 0) process.exitCode = 1;
}
