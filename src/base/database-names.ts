/** Holds markers and records of ownership, for all installations on a deployment. */
export const META_DATABASE = 'tilde_meta';

export const copyDatabase = (installation: string, copy: number): string => `tilde_${installation}_${copy}`;

/** Tilde's own databases, of any installation. Clients cannot address them through the proxy. */
export const isReserved = (database: string): boolean => /^tilde_(?:meta|[0-9a-f]{8}_\d+)$/i.test(database);

/** In the meta database: one document for each installation, which is also its marker. */
export const INSTALLATIONS = 'installations';

/** Undefined for a database that is not one of this installation's copies. */
export function copyNumber(installation: string, database: string): number | undefined {
  const number = Number(database.slice(database.lastIndexOf('_') + 1));
  return database === copyDatabase(installation, number) ? number : undefined;
}
