import { expect, test } from 'vitest';
import { refusal, useTilde } from '../merge/branching.ts';
import { gapsOf, nameOf } from '../sources/support.ts';

const t = useTilde();
const set = (main, input) => t.run('project.set', { name: nameOf(main), ...input });

test('settings that are changed at the same time all stay', async () => {
  const main = await t.project();
  await Promise.all([{ retention: '30d' }, { spares: 1 }, { maxBytes: 10 ** 9 }].map((input) => set(main, input)));
  expect(await set(main, {})).toMatchObject({ retentionSeconds: 30 * 86_400, spares: 1, maxBytes: 10 ** 9 });
});

test('a setting that is refused leaves the source alone', async () => {
  const main = await t.project({ follow: await t.project() });
  await refusal(set(main, { rescan: true, retention: 'for ever' }), 'INVALID_ARGUMENT');
  expect(await gapsOf(t, main)).toEqual([]);
});
