import tls from 'node:tls';
import { TildeError } from '../src/base/errors.ts';
import type { Certificate } from './contract.ts';

export function secureContextOf(certificate: Certificate): tls.SecureContext {
  try {
    return tls.createSecureContext(certificate);
  } catch (error) {
    const message = `The TLS certificate cannot be used: ${(error as Error).message}.`;
    throw new TildeError('INVALID_ARGUMENT', message, 'Give a PEM certificate and its own unencrypted key.');
  }
}
