export interface Address {
  host: string;
  port: number;
}

/** What `tilde serve` was asked to do, with defaults filled in. */
export interface Settings {
  /** Absent for the embedded server. */
  upstream: string | undefined;
  /** Port 0 picks a free one, here and for `admin`. */
  listen: Address;
  admin: Address;
  advertise: Address | undefined;
  stateDir: string;
  projects: string[];
  maps: { database: string; alias: string }[];
  barrier: boolean;
  allowUnauthenticated: boolean;
  /** `TILDE_TOKEN`, if it is set. */
  token: string | undefined;
}
