// Finds the server and its token: by URL, or else through the state directory.
import { X509Certificate } from 'node:crypto';
import type { ConnectionOptions } from 'node:tls';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { readAddress, readCertificatePath } from '../../base/state/address.ts';
import { stateDirectory } from '../../base/state/directory.ts';
import { readGivenFile, readSecret, readVariable } from '../../base/state/given-file.ts';
import { checkToken, readToken } from '../../base/state/token.ts';

export interface ServerOptions {
  /** The admin listener's URL. By default `TILDE_SERVER`, or else the address in the state directory. */
  server?: string;
  /** By default `TILDE_TOKEN` or `TILDE_TOKEN_FILE`, or else the state directory's own. */
  token?: string;
  /** By default `TILDE_STATE_DIR`, or else `$XDG_STATE_HOME/tilde`. */
  stateDir?: string;
  /** A PEM file with the authority that signed the server's certificate. By default `TILDE_CA_FILE`. */
  caFile?: string;
}

export interface Endpoint {
  /** Without a slash at the end. */
  url: string;
  token: string;
  tls: ConnectionOptions;
}

export function findEndpoint(options: ServerOptions, env = process.env): Endpoint {
  const server = options.server || (options.stateDir ? undefined : readVariable('TILDE_SERVER', env));
  const stateDir = stateDirectory(options.stateDir, env);
  const url = server ? parseUrl(server) : readAddress(stateDir);
  if (!url) {
    const hint = 'Start one with `tilde serve`, or name a running one with --state-dir or --server.';
    throw new TildeError('SERVER_UNREACHABLE', `No server is running in the state directory ${stateDir}.`, hint);
  }
  // A directory's token is never sent to some other server, unless both were asked for.
  const ownToken = () => (options.stateDir || url === readAddress(stateDir) ? readToken(stateDir) : undefined);
  const token = options.token?.trim() || readSecret('TILDE_TOKEN', env) || ownToken();
  if (!token) {
    throw new TildeError('UNAUTHORIZED', `There is no token for ${url}.`, "Set TILDE_TOKEN to the server's token.");
  }
  const caFile = options.caFile || readVariable('TILDE_CA_FILE', env);
  const ownCertificate = server ? undefined : readCertificatePath(stateDir);
  const tls = ownCertificate
    ? trustOnly(ownCertificate)
    : { ca: caFile ? readGivenFile(caFile, '--ca-file') : undefined };
  return { url, token: checkToken(token), tls };
}

function parseUrl(text: string): string {
  const url = URL.parse(text.includes('://') ? text.trim() : `http://${text.trim()}`);
  if (url && /^https?:$/.test(url.protocol)) return url.origin + url.pathname.replace(/(?:\/api\/v1)?\/*$/, '');
  const hint = "Give the admin listener's URL, such as http://127.0.0.1:27080.";
  throw new TildeError('INVALID_ARGUMENT', `${quote(text)} is not an HTTP URL.`, hint);
}

/** The address in the state directory is loopback, which a certificate seldom names. */
function trustOnly(certFile: string): ConnectionOptions {
  const ca = readGivenFile(certFile, "the server's --tls-cert");
  const { fingerprint256 } = new X509Certificate(ca);
  return {
    ca,
    allowPartialTrustChain: true,
    checkServerIdentity: (_host, shown) =>
      shown.fingerprint256 === fingerprint256 ? undefined : new Error(`its certificate is not the one in ${certFile}`),
  };
}
