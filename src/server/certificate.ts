import { readFileSync } from 'node:fs';
import { createSecureContext } from 'node:tls';
import type { Certificate } from '../../proxy/contract.ts';
import { TildeError } from '../base/errors.ts';
import type { Settings } from '../base/settings.ts';

/** Files are read again rather than watched, since Kubernetes replaces a secret by swapping a link. */
export const RELOAD_MS = 1000;

export function readCertificate({ certFile, keyFile }: NonNullable<Settings['tls']>): Certificate {
  try {
    const certificate = { cert: readFileSync(certFile, 'utf8'), key: readFileSync(keyFile, 'utf8') };
    createSecureContext(certificate);
    return certificate;
  } catch (cause) {
    const message = `${certFile} and ${keyFile} are not a certificate and its key: ${(cause as Error).message}.`;
    throw new TildeError('STARTUP_FAILED', message, 'Give PEM files, with a key that has no passphrase.', { cause });
  }
}

/** Returns a check that hands on each new pair. A pair that does not fit, as in mid-renewal, is reported once. */
export function certificateReloader(
  files: NonNullable<Settings['tls']>,
  first: Certificate,
  use: (certificate: Certificate) => void,
) {
  let current = first;
  let failing = false;
  return () => {
    try {
      const found = readCertificate(files);
      failing = false;
      if (found.cert === current.cert && found.key === current.key) return;
      current = found;
      use(found);
    } catch (error) {
      if (failing) return;
      failing = true;
      throw error;
    }
  };
}
