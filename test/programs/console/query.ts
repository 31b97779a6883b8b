// Queries on a branch and on its past.
import { Double, Long } from 'mongodb';
import { expect, test } from 'vitest';
import { eventually, fill, fitsEveryWidth, linesOf, open, press, tilde } from './browser.ts';

test('a query reads any position with exact values, cannot write, and runs only when asked', async () => {
  const main = await tilde.project();
  const orders = tilde.db(main).collection('orders');
  await orders.createIndex({ total: 1 });
  await orders.insertMany([
    {
      _id: 1,
      big: Long.fromString('9007199254740993'),
      total: new Double(5),
      keys: new Map([
        ['2', 0],
        ['1', 0],
      ]),
    },
    { _id: 2, big: Long.fromString('9007199254740992'), total: 7 },
  ]);
  const past = `${main}:${await tilde.head(main)}`;
  await orders.deleteOne({ _id: 1 });

  const page = await open(`#/query/${past}`);
  await page.getByRole('link', { name: 'orders' }).click();
  await page.getByText('total_1').waitFor();
  await fill(page, { Filter: '{big: NumberLong("9007199254740993")}' });
  await press(page, 'Run');
  const exact = 'History of 1 { _id: 1, big: NumberLong("9007199254740993"), total: 5.0, keys: {"2": 0, "1": 0} }';
  await eventually(() => linesOf(page, 'Results')).toEqual([exact]);
  await fitsEveryWidth(page, 'query');

  await press(page, 'Aggregate');
  await fill(page, { Pipeline: '[{$out: "copy"}]' });
  await press(page, 'Run');
  await page.getByRole('alert').getByText('this query may only read').waitFor();
  expect(await page.getByText('No documents').count()).toBe(0);

  await page.show(`#/query/${main}?collection=orders&pipeline=${encodeURIComponent('[{$count: "n"}]')}`);
  await eventually(() => linesOf(page, 'Results')).toEqual(['{n: 1}']);
  await orders.insertOne({ _id: 3 });
  await page.getByText('There have been writes').waitFor();
  expect(await linesOf(page, 'Results')).toEqual(['{n: 1}']);
  await press(page, 'Show the latest');
  await eventually(() => linesOf(page, 'Results')).toEqual(['{n: 2}']);

  await press(page, 'Find');
  await fill(page, { Sort: '{_id: -1}', Projection: '{_id: 1}' });
  await page.getByLabel('Filter').press('Control+Enter');
  await eventually(() => linesOf(page, 'Results')).toEqual(['{_id: 3}', '{_id: 2}']);
});
