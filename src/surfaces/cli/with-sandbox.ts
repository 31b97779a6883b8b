import { isDeepStrictEqual } from 'node:util';
import { hasCode, TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { endAs } from '../../base/runtime/end.ts';
import { readAddress } from '../../base/state/address.ts';
import { stateDirectory } from '../../base/state/directory.ts';
import { absolutePath, checkVariableName, readVariable } from '../../base/state/given-file.ts';
import { withAuthority } from '../client/authority.ts';
import { createClient } from '../client/client.ts';
import { type ServerOptions } from '../client/endpoint.ts';
import { borrowSandbox } from '../testing/borrow.ts';
import { type Ending, onSignals, runCommand } from '../testing/command.ts';
import { startTilde } from '../testing/index.ts';
import { UsageError } from './usage.ts';
import { remark, reportError } from './views/terminal.ts';

/** As a shell has them. */
const EXIT_NOT_FOUND = 127;
const EXIT_NOT_RUNNABLE = 126;
const TEMPORARY_PROJECT = 'test';

type Options = ServerOptions & { from?: string; env?: string };
type Variables = NodeJS.ProcessEnv;

export async function runWithSandbox(command: string[], options: Options): Promise<never> {
  const variable = checkVariableName(options.env ?? 'MONGODB_URI');
  // Otherwise a flag that was meant for the command, such as --json, has been taken for Tilde's.
  if (!command[0] || !isDeepStrictEqual(process.argv.slice(-command.length), command))
    throw new UsageError('The command must come last, after `--`.', 'Write it as in: tilde run -- npm test');
  const interrupted = new AbortController();
  const { signal } = interrupted;
  let isCleaningUp = false;
  // Nobody has to wait for a server that does not answer, since the watchers for kill -9 finish the clean-up.
  onSignals((name) => (isCleaningUp ? endAs(name) : interrupted.abort(name)));

  async function run(): Promise<Ending> {
    await using stack = new AsyncDisposableStack();
    using _last = { [Symbol.dispose]: () => void (isCleaningUp = true) };
    const isTemporary = await needsTemporaryServer(options, signal);
    const variables = await (isTemporary ? onTemporaryServer(stack, signal) : onOwnServer(stack, options, signal));
    signal.throwIfAborted();
    const { uri, ...others } = variables;
    return await runCommand(command, { ...process.env, ...others, [variable]: uri }).catch(
      (error: NodeJS.ErrnoException) => {
        const message = `${quote(command[0] ?? '')} cannot be run (${error.code}).`;
        reportError(
          new TildeError('INVALID_ARGUMENT', message, "Check its name and PATH. For a shell's syntax, use sh -c."),
        );
        return error.code === 'ENOENT' ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE;
      },
    );
  }
  return endAs(await run().catch((error: unknown) => (signal.aborted ? signal.reason : Promise.reject(error))));
}

/** An empty database must never stand in for the data, or the server, that the user asked for. */
async function needsTemporaryServer({ server, stateDir, from }: Options, signal: AbortSignal): Promise<boolean> {
  const named = ['TILDE_SERVER', 'TILDE_STATE_DIR'].some((name) => readVariable(name, process.env));
  if (named || server || stateDir || from !== undefined) return false;
  try {
    await createClient().project.list({ limit: 1 }, { signal });
    return false;
  } catch (error) {
    if (!hasCode(error, 'SERVER_UNREACHABLE')) throw error;
    // A server that was killed leaves its address behind.
    return (
      !readAddress(stateDirectory()) || (error.cause as NodeJS.ErrnoException | undefined)?.code === 'ECONNREFUSED'
    );
  }
}

async function onTemporaryServer(stack: AsyncDisposableStack, signal: AbortSignal): Promise<Variables> {
  if (process.stderr.isTTY) remark('note', 'dim', 'No server is running, so the command gets an empty, temporary one.');
  const tilde = stack.use(await startTilde({ projects: [TEMPORARY_PROJECT], signal }));
  // The directory takes everything with it, so this needs no sandbox's expiry.
  const { alias, uri } = await tilde.branch.create({ alias: `${TEMPORARY_PROJECT}~run` }, { signal });
  return {
    uri,
    TILDE_SANDBOX: alias,
    TILDE_STATE_DIR: tilde.stateDir,
    TILDE_TOKEN: undefined,
    TILDE_TOKEN_FILE: undefined,
  };
}

/** The variables let `tilde` and `createClient()` find the same server from within the command. */
async function onOwnServer(stack: AsyncDisposableStack, options: Options, signal: AbortSignal): Promise<Variables> {
  const { server, stateDir, caFile, from } = options;
  const found = { server, stateDir, caFile };
  const warn = (text: string) => remark('warning', 'yellow', text);
  const { alias, uri } = await borrowSandbox({ server: found, from, signal, warn }, stack);
  return {
    uri: withAuthority(uri, found),
    TILDE_SANDBOX: alias,
    ...(stateDir && { TILDE_STATE_DIR: stateDirectory(stateDir), TILDE_SERVER: undefined }),
    ...(server && { TILDE_SERVER: server }),
    ...(caFile && { TILDE_CA_FILE: absolutePath(caFile) }),
  };
}
