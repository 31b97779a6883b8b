// The ways in that run inside the server. They are built on it, so it is handed them.
import type { Logger } from 'pino';
import type { Certificate } from '../../proxy/contract.ts';
import type { Address } from '../base/address.ts';
import type { Invoke } from '../operations/table/define.ts';

export interface HttpOptions {
  address: Address;
  token: string;
  metricsToken: string | undefined;
  tls: Certificate | undefined;
  invoke: Invoke;
  metrics: () => Promise<string>;
  /** Null when ready, or else why not. Anyone can read the reason. */
  ready: () => Promise<string | null>;
  log: Logger;
  /** The built console. */
  consoleRoot?: string;
}

export interface HttpListener {
  /** Where this machine reaches the listener. */
  url: string;
  port: number;
  setCertificate(certificate: Certificate): void;
  /** Cancels reads at once, and changes that are still running after a grace period. */
  close(): Promise<void>;
}

export interface CommandOptions {
  token: string;
  invoke: Invoke;
  /** Cancels operations when the server stops. */
  signal: AbortSignal;
}

export interface Surfaces {
  startHttp(options: HttpOptions): Promise<HttpListener>;
  runCommand(options: CommandOptions, body: Uint8Array, user: string | null): Promise<Uint8Array>;
}
