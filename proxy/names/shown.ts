import type { Context } from '../context.ts';

/**
 * What to call a physical database that the client did not name. Nothing if it is to be hidden. An application on a
 * `--map` name knows no other, so that comes first.
 */
export function shownName(
  { routes, options }: Pick<Context, 'routes' | 'options'>,
  database: string,
): string | undefined {
  const mapped = options.mapped.find((name) => routes.named(name.toLowerCase())?.database === database);
  if (mapped) return mapped;
  // `--map` has given this database's own name to another.
  return routes.isAlias(database.toLowerCase()) ? routes.to(database)?.alias : routes.shown(database);
}
