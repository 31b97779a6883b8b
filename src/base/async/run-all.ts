import pMap from 'p-map';

/** After a failure it begins no more, and waits for those under way. So nothing is still writing when the caller goes on. */
export async function runAll<Item>(items: Item[], concurrency: number, work: (item: Item) => Promise<void>) {
  let failure: { error: unknown } | undefined;
  const attempt = (item: Item) => (failure ? undefined : work(item).catch((error: unknown) => (failure ??= { error })));
  await pMap(items, attempt, { concurrency });
  if (failure) throw failure.error;
}
