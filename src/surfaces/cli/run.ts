// Runs one operation of the table for the command line.
import { type Command, Option } from 'commander';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import type { Operation } from '../../operations/table/define.ts';
import { DEFAULT_PAGE_ITEMS } from '../../operations/table/fields.ts';
import { type OperationName, operations } from '../../operations/table/index.ts';
import type { ServerOptions } from '../client/endpoint.ts';
import { followEvents, pagesOf } from '../client/paging.ts';
import { type Send, transport } from '../client/transport.ts';
import { type Input, readInput } from './input.ts';
import { printPages, printPagesAsJson } from './output.ts';
import { withProgress } from './progress.ts';
import { once, UsageError } from './usage.ts';
import { render } from './views/index.ts';
import { eventLine } from './views/journal.ts';
import { canPrompt, confirmOrCancel, indentedJson, json, print, remark } from './views/terminal.ts';

export interface GlobalOptions extends ServerOptions {
  json?: boolean;
}

type Options = GlobalOptions & { all?: boolean; follow?: boolean | string; file?: string };

/** The operations that destroy something, and that `op undo` reverses all the same. */
const REVERSIBLE: OperationName[] = ['pin.delete'];

/** The flags that are no argument of the operation. */
export function terminalOptions(name: OperationName): Option[] {
  if (name === 'merge.resolve') {
    return [
      new Option(
        '--file <file>',
        'Read a JSON object with the fields ours, theirs, remove, both and set; - is standard input',
      ).argParser(once('--file')),
    ];
  }
  if (name !== 'events') return [];
  const help = 'Print events as they happen, from now or from --after. With --json, one value to a line';
  return [new Option('--follow', help).conflicts(['limit', 'cursor', 'all', 'wait'])];
}

export async function runOperation(name: OperationName, command: Command): Promise<void> {
  const operation: Operation = operations[name];
  const options = command.optsWithGlobals<Options>();
  const quietly = transport(options, 'cli');
  const send: Send = (called, given) => withProgress((onProgress) => quietly(called, given, { onProgress }));
  const input = await readInput(command, operation);

  // `project create` has a `--follow` of its own, which takes a source.
  if (options.follow === true) return follow(quietly, input, options);
  if (operation.pages) {
    const pages = pagesOf(send, name, {
      ...input,
      limit: options.all ? Infinity : (input.limit ?? DEFAULT_PAGE_ITEMS),
    });
    return options.json ? printPagesAsJson(name, pages) : printPages(name, input, pages);
  }
  if (operation.effect === 'destroy' && !REVERSIBLE.includes(name) && !input.dryRun) await warn(name, input);
  const result = await (name === 'merge.resolve' ? resolve(send, input, options) : send(name, input));
  await print(options.json ? indentedJson(result) : render(name, result, { input, first: true }));
  if ((result as { ok?: boolean }).ok === false) {
    throw new TildeError(
      'CHECK_FAILED',
      `\`tilde ${name.replace('.', ' ')}\` found problems.`,
      'Its output lists them.',
    );
  }
}

/** Says that there is no way back. Where the operation wants `--yes`, a terminal is asked for it. */
async function warn(name: OperationName, input: Input): Promise<void> {
  const words = name.replace('.', ' ');
  remark('note', 'yellow', `\`${words}\` has no inverse: \`tilde op undo\` cannot bring back what it removes.`);
  const { input: schema, positional }: Operation = operations[name];
  if (!('yes' in schema.shape) || input.yes || !canPrompt()) return;
  await confirmOrCancel(`Run ${words} ${positional.map((argument) => quote(String(input[argument]))).join(' ')}?`);
  input.yes = true;
}

async function resolve(send: Send, input: Input, { file }: Options): Promise<unknown> {
  const { plan, ...flags } = input;
  if (file === undefined && Object.keys(flags).length > 0) return send('merge.resolve', input);
  const { resolveByPrompt, withResolutionsFrom } = await import('./resolve.ts');
  if (file !== undefined) return send('merge.resolve', await withResolutionsFrom(file, input));
  if (canPrompt()) return resolveByPrompt(send, plan);
  throw new UsageError(
    'No resolution is given.',
    'Add --ours, --theirs, --both, --remove, --set or --file, or use a terminal.',
  );
}

async function follow(send: Send, input: Input, options: Options): Promise<void> {
  const onOutage = () => remark('note', 'yellow', 'The server has gone away. Waiting for it to come back.');
  for await (const event of followEvents(send, { after: input.after as number | undefined, onOutage })) {
    await print([options.json ? json(event) : eventLine(event)]);
  }
}
