import { expect, test } from 'vitest';
import { adviceIn } from '../../console/api/advice.ts';

test.each([
  [
    'Give --from the earlier position, and --to the later.',
    'Give “from” the earlier position, and “to” the later.',
    '',
  ],
  ['--id takes the _id itself.', '“_id” takes the _id itself.', ''],
  ['Preview with --schema-only. Check --upstream.', 'Preview with “only the schema”.', 'Check --upstream.'],
  ['Run: tilde undo shop --from 3', '', 'Run: tilde undo shop --from 3'],
])('%s names fields where there are some, and else stays whole for the command line', (hint, here, commandLine) => {
  const advice = adviceIn(hint);
  expect([advice.here.map(({ text }) => text).join(' '), advice.commandLine]).toEqual([here, commandLine]);
});
