import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import which from 'which';

const TOOLS = ['sh', 'env', 'chmod', 'chown', 'ln', 'mkdir', 'rm'];
/** Native addons need these, whether or not Node does. */
const LIBRARIES = ['librt.so.1', 'libutil.so.1', 'libdl.so.2', 'libpthread.so.0'];
export const AUTHORITIES = '/etc/ssl/certs/ca-certificates.crt';

/** Fills a directory with a stand-in for `node:24-slim` from this machine's own files, so that no registry of images is needed. */
export function assembleBase(root) {
  function add(source, target = source) {
    fs.cpSync(fs.realpathSync(source), path.join(root, target), { recursive: true });
  }
  const programs = [
    [process.execPath, '/usr/local/bin/node'],
    ...TOOLS.map((name) => [which.sync(name), `/usr/bin/${name}`]),
  ];
  for (const [source, target] of programs) {
    add(source, target);
    for (const library of execFileSync('ldd', [source], { encoding: 'utf8' }).match(/(?<=\s)\/\S+/g)) {
      add(library);
      if (path.basename(library) !== 'libc.so.6') continue;
      for (const name of LIBRARIES) add(path.join(path.dirname(library), name));
    }
  }
  add(path.join(fs.realpathSync(which.sync('npm')), '../..'), '/usr/local/lib/npm');
  add(AUTHORITIES);
  fs.symlinkSync('../lib/npm/bin/npm-cli.js', path.join(root, 'usr/local/bin/npm'));
  fs.symlinkSync('usr/bin', path.join(root, 'bin'));
  for (const name of ['tmp', 'root']) fs.mkdirSync(path.join(root, name));
}
