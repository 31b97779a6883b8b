// Where the server of a state directory listens, so that commands find it without being told.
import fs from 'node:fs';
import path from 'node:path';
import { readStateFile, writeStateFile } from './files.ts';

const FILE = 'address';
const CERTIFICATE_FILE = 'certificate-path';

export const writeAddress = (stateDir: string, adminUrl: string): void => writeStateFile(stateDir, FILE, adminUrl);

export const readAddress = (stateDir: string): string | undefined => readStateFile(stateDir, FILE);

/** Commands know the server by this certificate, whoever signed it and whichever host it names. */
export const writeCertificatePath = (stateDir: string, certFile: string): void =>
  writeStateFile(stateDir, CERTIFICATE_FILE, certFile);

export const readCertificatePath = (stateDir: string): string | undefined => readStateFile(stateDir, CERTIFICATE_FILE);

export function removeAddress(stateDir: string): void {
  for (const name of [FILE, CERTIFICATE_FILE]) fs.rmSync(path.join(stateDir, name), { force: true });
}
