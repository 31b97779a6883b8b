// Inputs that fuzzing has found to fail. Each is now refused cleanly.
import { expect, test } from 'vitest';

test.each([
  ['an image that is cut short', 'blocks', '120000005b5b226130225d2c5b312c302c302c305d5d38000000'],
  ['an image of negative length', 'blocks', '160000005b5b226130225d2c5b312c302c302c302c302c305d5d4f00c4b0'],
  ['a string id of impossible length', 'bson', '11016cdc025f6964000300000000'],
  ['a long id that is cut short', 'bson', '38000000125f69640004000000c3'],
  [
    'code whose scope starts before it',
    'bson',
    '360000000f5f69640018000000040000ffffffff000c0000001078000100000000236300020000006700117400020000000100000000',
  ],
])('%s is refused', async (_, target, hex) => {
  const { run } = await import(`./targets/${target}.ts`);
  expect(run(Buffer.from(hex, 'hex'))).toBe(false);
});
