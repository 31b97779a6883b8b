// Which projects the caller of the running operation may know of. Names are looked up through this, so that no operation
// and no argument can tell a hidden project from a missing one.
import { AsyncLocalStorage } from 'node:async_hooks';

/** Projects by id, since a name can be given again. Null for all of them. */
export type Sight = readonly number[] | null;

const current = new AsyncLocalStorage<Sight>();

export const withSight = <Result>(sight: Sight, work: () => Result): Result => current.run(sight, work);

const sightOfCall = (): Sight => current.getStore() ?? null;

/** What belongs to no project is only for those who see all. */
export function isInSight(project: number | null): boolean {
  const sight = sightOfCall();
  return sight === null || (project !== null && sight.includes(project));
}

/** `isInSight` as an SQL condition. */
export function inSight(column: string): [sql: string, parameters: { sight: string | null }] {
  const sight = sightOfCall();
  const sql = `(@sight IS NULL OR ${column} IN (SELECT value FROM json_each(@sight)))`;
  return [sql, { sight: sight && JSON.stringify(sight) }];
}
