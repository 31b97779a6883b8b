// Runs one operation of the table for the command line.
import type { Command } from 'commander';
import type { ServerOptions } from '../client/endpoint.ts';
import { pagesOf } from '../client/paging.ts';
import { type Send, transport } from '../client/transport.ts';
import { TildeError } from '../errors.ts';
import type { Operation } from '../operations/define.ts';
import { DEFAULT_PAGE_ITEMS } from '../operations/table/fields.ts';
import { type OperationName, operations } from '../operations/table/index.ts';
import { type Input, readInput } from './input.ts';
import { printPages, printPagesAsJson } from './output.ts';
import { withProgress } from './progress.ts';
import { indentedJson, print } from './terminal.ts';
import { render } from './views/index.ts';

export interface GlobalOptions extends ServerOptions {
  json?: boolean;
}

export async function runOperation(name: OperationName, command: Command): Promise<void> {
  const operation: Operation = operations[name];
  const options = command.optsWithGlobals<GlobalOptions & { all?: boolean }>();
  const { server, stateDir, caFile } = options;
  const quietly = transport({ server, stateDir, caFile }, 'cli');
  const send: Send = (...[called, input]) => withProgress((onProgress) => quietly(called, input, { onProgress }));
  const input: Input = await readInput(command, operation);

  if (operation.pages) {
    const pages = pagesOf(send, name, {
      ...input,
      limit: options.all ? Infinity : (input.limit ?? DEFAULT_PAGE_ITEMS),
    });
    return options.json ? printPagesAsJson(name, pages) : printPages(name, input, pages);
  }
  const result = await send(name, input);
  await print(options.json ? indentedJson(result) : render(name, result, { input, first: true }));
  if ((result as { ok?: boolean }).ok === false) {
    throw new TildeError('CHECK_FAILED', `\`tilde ${name}\` found problems.`, 'Its output lists them.');
  }
}
