/** Holds markers and records of ownership, for all installations on a deployment. */
export const META_DATABASE = 'tilde_meta';

export const copyDatabase = (installation: string, copy: number): string => `tilde_${installation}_${copy}`;

/** Tilde's own databases, of any installation. Clients cannot address them through the proxy. */
export const isReserved = (database: string): boolean => /^tilde_(?:meta|[0-9a-f]{8}_\d+)$/i.test(database);
