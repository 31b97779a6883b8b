// The program's own options, and the commands that run a process. It loads no operation, which would cost a router memory.
import { Command } from 'commander';
import { version } from '../../base/package-files.ts';
import type { Flag } from './config-file.ts';
import { routeFlags, serveFlags, variableOf } from './settings.ts';
import { collect, filled, kebabCase, once, seeHelp, UsageError, wordsOf } from './usage.ts';

const GROUPS: Record<string, string> = {
  project: 'Create, list, configure and delete projects',
  branch: 'Create, list, protect and delete branches',
  mask: 'Files that say what to hide from a source',
  sandbox: 'Branches that expire',
  pin: 'Named positions that stay readable',
  snapshot: 'Stored states that make reads quick',
  merge: 'Plan, review and apply merges',
  token: 'Named tokens, each with a role, projects and an expiry',
  cluster: 'See the nodes of a cluster, and move its lead',
  op: 'Read the operation journal, and reverse an operation',
};

/** Each command's examples, as whole command lines. */
export const examplesOf = new WeakMap<Command, string[]>();

export function createRoot(addOthers: (program: Command) => void = () => {}): Command {
  const program = new Command('tilde')
    .description('Git-like branches, time travel and undo for MongoDB')
    .option(
      '--state-dir <dir>',
      "The server's state directory (TILDE_STATE_DIR; default: $XDG_STATE_HOME/tilde)",
      filled('--state-dir'),
    )
    .option(
      '--server <url>',
      'The admin URL of a server elsewhere, with its token in TILDE_TOKEN (TILDE_SERVER)',
      filled('--server'),
    )
    .option('--ca-file <file>', "The authority that signed that server's certificate (TILDE_CA_FILE)")
    .option('--json', 'Print one JSON value')
    .version(version, '-V, --version', 'Print the version')
    .helpOption('-h, --help', 'Show help')
    .helpCommand('help [command]', 'Show help for a command')
    .configureHelp({ showGlobalOptions: true, subcommandTerm: (command) => command.name() })
    .configureOutput({ outputError: () => {} });
  addProcesses(program);
  addOthers(program);
  refuseWithUsageErrors(program);
  return program;
}

export function addCommand(
  parent: Command,
  [word = '', ...rest]: string[],
  summary: string,
  examples: readonly string[],
): Command {
  if (rest.length > 0) {
    const group = parent.commands.find((command) => command.name() === word);
    return addCommand(group ?? parent.command(word).description(GROUPS[word] ?? ''), rest, summary, examples);
  }
  const command = parent.command(word).description(summary);
  const lines = examples.map((example) => `${wordsOf(command)} ${example}`.trim());
  examplesOf.set(command, lines);
  return command.addHelpText('after', ['', 'Examples:', ...lines.map((line) => `  ${line}`)].join('\n'));
}

function addProcesses(program: Command): void {
  const serve = addCommand(program, ['serve'], 'Run the server', [
    '--project demo',
    '--upstream "mongodb://db.example.com/?replicaSet=rs0" --map shop=shop~main',
    '--upstream "mongodb://db.example.com/?replicaSet=rs0" --cluster prod --store s3://bucket/tilde',
  ]);
  addFlags(serve, serveFlags).action(async () => (await import('./serve.ts')).serve(serve.optsWithGlobals()));
  const route = addCommand(program, ['route'], "Run a cluster's proxy alone, with no state directory", [
    '--upstream "mongodb://db.example.com/?replicaSet=rs0" --cluster prod',
  ]);
  addFlags(route, routeFlags).action(async () => (await import('./serve.ts')).route(route.optsWithGlobals()));
}

function addFlags(command: Command, flags: Record<string, Flag>): Command {
  for (const [name, { value, help, fallback, list }] of Object.entries(flags)) {
    const flag = `--${kebabCase(name)}`;
    const notes = [variableOf(name), list && 'repeatable', fallback && `default: ${fallback}`].filter(Boolean);
    const description = `${help} (${notes.join('; ')})`;
    if (!value) command.option(flag, description);
    else if (list) command.option(`${flag} <${value}>`, description, collect);
    else command.option(`${flag} <${value}>`, description, once(flag));
  }
  return command;
}

function refuseWithUsageErrors(command: Command): void {
  command.exitOverride((error) => {
    const [, cause = '', suggestion] = /^error: (.*?)(?:\n\((Did you mean .*)\))?$/s.exec(error.message) ?? [];
    if (!cause) throw error;
    const hint = [suggestion, seeHelp(command)].filter(Boolean).join(' ');
    throw new UsageError(cause.replace(/^./, (letter) => letter.toUpperCase()).replace(/\.?$/, '.'), hint);
  });
  for (const child of command.commands) refuseWithUsageErrors(child);
}
