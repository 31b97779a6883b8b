// A sandbox that lasts as long as this process wants it, and no longer.
import { randomBytes } from 'node:crypto';
import path from 'node:path';
import { TildeError, toTildeError } from '../../base/errors.ts';
import { projectIn } from '../../base/refs/project.ts';
import { type Client, createClient } from '../client/client.ts';
import { type Borrowed, giveBack } from './give-back.ts';
import { ifKilled } from './if-killed.ts';

/** It runs out only if the whole machine goes away. It is long, so that a suite outlasts an outage or a closed laptop. */
const TTL = '1h';
const RENEW_MS = 60_000;
const AFTER_KILL = path.join(import.meta.dirname, `after-kill${path.extname(import.meta.filename)}`);
const NAMES_SHOWN = 5;

const newName = (): string => `run-${randomBytes(4).toString('hex')}`;
const isThrowaway = (project: string): boolean => /^run-[\da-f]{8}$/.test(project);

interface Loan {
  server: Borrowed['server'];
  from: string | undefined;
  signal: AbortSignal;
  warn: (text: string) => void;
}

async function onlyProject(tilde: Client, signal: AbortSignal): Promise<string | undefined> {
  const all = await Array.fromAsync(tilde.items('project.list', {}, { signal }));
  const names = all.map(({ name }) => name).filter((name) => !isThrowaway(name));
  if (names.length <= 1) return names[0];
  const shown = names.slice(0, NAMES_SHOWN).join(', ') + (names.length > NAMES_SHOWN ? ' and more' : '');
  const hint = `Say which one to copy, as in: tilde run --from ${names[0]} -- COMMAND`;
  throw new TildeError('INVALID_ARGUMENT', `The server has several projects: ${shown}.`, hint);
}

/** Without `from` it copies the server's only project. A server that has none gets an empty one for the while. */
export async function borrowSandbox(loan: Loan, stack: AsyncDisposableStack): Promise<{ alias: string; uri: string }> {
  const { server, from, signal, warn } = loan;
  const tilde = createClient(server);
  const name = newName();
  const existing = from === undefined ? await onlyProject(tilde, signal) : projectIn(from);
  const project = existing ?? name;
  const borrowed: Borrowed = { server, alias: `${project}~${name}`, ownsProject: existing === undefined };
  let isMade = false;
  // Set up before anything exists, so that no moment is uncovered. A failure must not hide how the command ended.
  stack.use(ifKilled([process.execPath, AFTER_KILL, JSON.stringify(borrowed)]));
  stack.defer(() =>
    giveBack(borrowed).catch((error: unknown) => {
      if (isMade) warn(`${borrowed.alias} was not removed. ${toTildeError(error).message}`);
    }),
  );
  if (borrowed.ownsProject) await tilde.project.create({ name: project }, { signal });
  const { alias, uri, warnings } = await tilde.sandbox.create({ project, name, from, ttl: TTL }, { signal });
  isMade = true;
  for (const warning of warnings) warn(warning);

  // A renewal that fails is made up for by the next one.
  const renew = () => tilde.sandbox.extend({ alias, ttl: TTL }).catch(() => {});
  stack.adopt(
    setInterval(() => void renew(), RENEW_MS),
    clearInterval,
  );
  return { alias, uri };
}
