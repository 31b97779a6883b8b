/** The work's result, or undefined once the time is up. The work itself goes on. */
export async function within<Result>(ms: number, work: Promise<Result> | undefined): Promise<Result | undefined> {
  const late = Promise.withResolvers<undefined>();
  using _timer = setTimeout(late.resolve, ms, undefined);
  return await Promise.race([work, late.promise]);
}

/** For a step that the caller can do without, as in a stop. It does not fail. */
export async function tryWithin(ms: number, work: Promise<unknown> | undefined): Promise<void> {
  await within(ms, work).catch(() => {});
}
