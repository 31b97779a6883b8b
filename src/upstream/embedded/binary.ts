import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs/promises';
import path from 'node:path';
import which from 'which';
import { TildeError } from '../../base/errors.ts';
import { cacheDirectory } from '../../base/state/directory.ts';
import { readVariable } from '../../base/state/given-file.ts';

const CONDA_PACKAGE = 'mongodb=8.0';
const CONDA_PROGRAMS = ['micromamba', 'mamba', 'conda'];
const DOWNLOAD_VERSION = '8.0.23';
const OWN_MONGOD = 'Install MongoDB 8 and put mongod on PATH or in TILDE_MONGOD, or use a running one with --upstream.';

/** The path of a `mongod`, which is installed first if the machine has none. `report` is told when that happens. */
export async function findMongod(report: (message: string) => void, env = process.env): Promise<string> {
  const find = (program: string) => which(program, { path: env.PATH, nothrow: true });
  const named = readVariable('TILDE_MONGOD', env);
  if (named) {
    const given = await find(named);
    if (given) return path.resolve(given);
    const message = `TILDE_MONGOD is ${named}, which is not a program.`;
    throw new TildeError('STARTUP_FAILED', message, 'Set it to the mongod file itself, or unset it.');
  }
  const cache = cacheDirectory(env);
  const prefix = path.join(cache, 'mongodb');
  const cached = path.join(prefix, 'bin', 'mongod');
  const found = (await find('mongod')) ?? (await find(cached));
  if (found) return found;

  const conda = (await Promise.all(CONDA_PROGRAMS.map(find))).find((program) => program !== null);
  try {
    await fs.mkdir(cache, { recursive: true });
    if (!conda) return await download(cache, report);
    report(`Installing MongoDB from conda-forge into ${cache}. This happens once.`);
    await installFromConda(conda, prefix, env);
    return cached;
  } catch (cause) {
    const message = `MongoDB could not be installed: ${(cause as Error).message}`;
    throw new TildeError('STARTUP_FAILED', message, OWN_MONGOD, { cause });
  }
}

/** A conda environment cannot be moved, so a link publishes it: an interrupted install is never taken for a whole one. */
async function installFromConda(conda: string, prefix: string, env: NodeJS.ProcessEnv): Promise<void> {
  const directory = await fs.mkdtemp(`${prefix}-`);
  const environment = path.join(directory, 'env');
  try {
    const args = ['create', '--yes', '--prefix', environment, '--override-channels', '-c', 'conda-forge'];
    const installer = spawn(conda, [...args, CONDA_PACKAGE], { env, stdio: ['ignore', 2, 2] });
    const [code, signal] = await once(installer, 'exit');
    if (code !== 0) throw new Error(`${path.basename(conda)} ended with ${signal ?? `status ${code}`}.`);
    await fs.symlink(environment, path.join(directory, 'link'));
    await fs.rename(path.join(directory, 'link'), prefix);
  } catch (error) {
    await fs.rm(directory, { recursive: true, force: true });
    throw error;
  }
}

/** The library draws its own progress, and keeps what it downloaded. */
async function download(cache: string, report: (message: string) => void): Promise<string> {
  const { DryMongoBinary, MongoBinary } = await import('mongodb-memory-server-core');
  const options = { version: DOWNLOAD_VERSION, downloadDir: cache };
  const earlier = await DryMongoBinary.locateBinary(options);
  if (earlier) return earlier;
  report(`Downloading MongoDB ${DOWNLOAD_VERSION} into ${cache}. This happens once.`);
  return MongoBinary.getPath(options);
}
