// The generated part of each reference page is current. `npm run docs` rewrites those parts.

import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { errorStatus } from '../../src/base/errors.ts';
import { allOperations, argumentsOf } from '../../src/operations/arguments.ts';
import { permissions } from '../../src/operations/permissions.ts';
import { createProgram } from '../../src/surfaces/cli/program.ts';
import { examplesOf } from '../../src/surfaces/cli/root.ts';
import { wordsOf } from '../../src/surfaces/cli/usage.ts';
import { PATH_ARGUMENT } from '../../src/surfaces/http/protocol.ts';
import { tools } from '../../src/surfaces/mcp/tools.ts';
import { errorMeanings } from './error-meanings.ts';
import { code, fill, prose, table } from './markdown.ts';

const leaves = (command) => (command.commands.length > 0 ? command.commands.flatMap(leaves) : [command]);
const placeholder = (argument) => (argument.required ? `<${argument.name()}>` : `[${argument.name()}]`);
const optionRows = (command) => command.options.map((option) => [code(option.flags), prose(option.description)]);
const list = (names) => names.map(code).join(', ');

function commands() {
  const program = createProgram();
  const sections = leaves(program).map((command) => {
    const positional = command.registeredArguments.map((argument) => [
      code(placeholder(argument)),
      prose(argument.description),
    ]);
    const rows = [...positional, ...optionRows(command)];
    return [
      `### ${wordsOf(command)}`,
      `${prose(command.description())}.`,
      ['```sh', ...examplesOf.get(command), '```'].join('\n'),
      ...(rows.length > 0 ? [table(['Argument', 'Meaning'], rows)] : []),
    ].join('\n\n');
  });
  return [
    '## Flags of every command',
    table(['Flag', 'Meaning'], optionRows(program)),
    '## Commands',
    ...sections,
  ].join('\n\n');
}

function routes() {
  const rows = allOperations.map(([name, operation]) => {
    const [method, route] = operation.http;
    const result = z.toJSONSchema(operation.output);
    const shapes = (result.anyOf ?? [result]).map(({ properties }) => list(Object.keys(properties)));
    return [
      `[${code(name)}](cli.md#tilde-${name.replace('.', '-')})`,
      code(`${method} ${route.replace(PATH_ARGUMENT, '{$1}')}`),
      list(
        argumentsOf(operation).map((argument) => argument.name + (argument.list ? '[]' : argument.required ? '' : '?')),
      ),
      shapes.join('; or '),
    ];
  });
  return table(['Operation', 'Route', 'Arguments', 'Result'], rows);
}

const errors = () =>
  table(
    ['Code', 'HTTP', 'Meaning', 'What to do'],
    Object.entries(errorStatus).map(([name, status]) => [code(name), status, ...(errorMeanings[name] ?? [])]),
  );

function mcpTools() {
  const kind = ({ readOnlyHint, destructiveHint }) =>
    readOnlyHint ? 'read-only' : destructiveHint ? 'destructive' : 'additive';
  const rows = tools.map(({ name, operation, inputSchema, annotations }) => [
    code(name),
    `[${code(operation)}](cli.md#tilde-${operation.replace('.', '-')})`,
    list(Object.keys(inputSchema.shape)),
    kind(annotations),
  ]);
  const withheld = Map.groupBy(
    Object.entries(permissions).filter(([, { agent }]) => agent.because),
    ([, { agent }]) => agent.because,
  );
  return [
    table(['Tool', 'Operation', 'Arguments', 'Hint'], rows),
    'These operations are not tools:',
    table(
      ['Operations', 'Why'],
      [...withheld].map(([reason, rows]) => [list(rows.map(([name]) => name)), `${reason}.`]),
    ),
  ].join('\n\n');
}

const SCOPES = {
  anything: 'Yes',
  dryRun: 'A dry run',
  sandbox: 'On a sandbox',
  keepingPins: 'Unless it deletes a pin',
  openBranch: 'On an open branch',
  madeOrOpen: 'Its own plan, or one into an open branch',
  ownBranch: 'On a branch that it may change',
  ownSandbox: 'On a sandbox that it may change',
  ownPlan: 'Its own plan, or one that it may apply',
  ownTarget: 'If it may change the target',
};

function whoMayDoWhat() {
  const cell = ({ because, on, without }) =>
    because ? 'No' : SCOPES[on] + (without.length > 0 ? `, without ${list(without)}` : '');
  const cellsOf = ({ about, admin, develop, read, driver, agent }) => [
    ...[admin, develop, read].map(
      (rule) => cell(rule) + (about === 'server' && rule.on ? ', if for all projects' : ''),
    ),
    ...[driver, agent].map(cell),
  ];
  const rows = Object.entries(permissions).map(([name, row]) => ({ name, cells: cellsOf(row) }));
  const alike = [...Map.groupBy(rows, ({ cells }) => cells.join()).values()];
  return table(
    ['Operations', 'Admin', 'Develop', 'Read', 'Driver', 'Agent'],
    alike.map((group) => [list(group.map(({ name }) => name)), ...group[0].cells]),
  );
}

test.each([
  ['cli.md', commands],
  ['api.md', routes],
  ['errors.md', errors],
  ['mcp.md', mcpTools],
  ['security.md', whoMayDoWhat],
])('docs/%s is as `npm run docs` writes it', async (name, generate) => {
  const file = path.join(import.meta.dirname, '../../docs', name);
  await expect(fill(fs.readFileSync(file, 'utf8'), generate())).toMatchFileSnapshot(file);
});

test('test/docs/error-meanings.ts explains every error code, and no other', () => {
  expect(new Set(Object.keys(errorMeanings))).toEqual(new Set(Object.keys(errorStatus)));
});
