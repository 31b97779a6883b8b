import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { temporaryDirectory } from './temporary.ts';

/** A certificate for `name`, such as `IP:127.0.0.1`, signed by an authority of its own. */
export function createCertificate(name) {
  const directory = temporaryDirectory();
  const [caFile, caKey, certFile, keyFile] = ['ca.pem', 'ca.key', 'cert.pem', 'cert.key'].map((file) =>
    path.join(directory, file),
  );
  const issue = (...args) =>
    execFileSync(
      'openssl',
      ['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', ...args],
      { stdio: 'pipe' },
    );
  issue('-subj', '/CN=Test authority', '-keyout', caKey, '-out', caFile);
  const extensions = ['-addext', `subjectAltName=${name}`, '-addext', 'basicConstraints=CA:FALSE'];
  issue(
    '-subj',
    '/CN=Test server',
    '-keyout',
    keyFile,
    '-out',
    certFile,
    '-CA',
    caFile,
    '-CAkey',
    caKey,
    ...extensions,
  );
  return { caFile, certFile, keyFile, cert: fs.readFileSync(certFile, 'utf8'), key: fs.readFileSync(keyFile, 'utf8') };
}
