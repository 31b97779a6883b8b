// Every operation through every way in, held to the table of permissions. docs/security.md pins the table itself.
import { describe, expect, test, vi } from 'vitest';
import { allOperations, argumentsOf } from '../../src/operations/arguments.ts';
import { permissions } from '../../src/operations/permissions.ts';
import { operations } from '../../src/operations/table/index.ts';
import { createProgram } from '../../src/surfaces/cli/program.ts';
import { transport } from '../../src/surfaces/client/transport.ts';
import { tools } from '../../src/surfaces/mcp/tools.ts';
import { useTilde } from '../merge/branching.ts';
import { startAgent } from '../support/mcp.ts';
import { sharedMongod } from '../support/mongod.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { uniqueName } from '../support/tilde.ts';

const t = useTilde();
const names = allOperations.map(([name]) => name);
const MISSING = 1_000_000;

/** Valid input. It names what does not exist, unless `given` says otherwise, so most operations end in NOT_FOUND. */
function inputFor(name, given = {}) {
  const { alias = 'absent~b' } = given;
  const values = {
    ...{ alias, ref: name === 'pin.delete' ? `${alias}:v1` : alias, project: alias.split('~')[0], name: uniqueName() },
    ...{ collection: 'docs', to: alias, from: 1, ttl: '1h', id: MISSING, plan: MISSING },
    ...(name === 'backup' && { destination: temporaryDirectory() }),
    ...given,
  };
  const required = argumentsOf(operations[name]).filter((argument) => argument.required);
  const input = Object.fromEntries(required.map((argument) => [argument.name, values[argument.name]]));
  operations[name].input.parse(input);
  return input;
}

/** An operation that was let in may still fail, but only for a reason of its own. */
const OWN_FAILURES = ['NOT_FOUND', 'INVALID_ARGUMENT', 'INVALID_REFERENCE', 'IN_USE', 'CHECK_FAILED'];

async function verdictOn(call) {
  const error = await call.then(
    () => undefined,
    (cause) => cause,
  );
  const code = error?.codeName ?? error?.code;
  if (code === 'UNAUTHORIZED' || code === 'FORBIDDEN') return 'refused';
  if (error && !OWN_FAILURES.includes(code)) throw error;
  return 'allowed';
}

const command = (name, input) => t.db('admin').command({ tilde: name, ...input });
const overHttp = (caller) => (name, input, token) => transport({ server: t.adminUrl, token }, caller)(name, input);

async function typed(name, input, token) {
  const { positional } = operations[name];
  const words = Object.entries(input).flatMap(([key, value]) => (positional.includes(key) ? [] : [`--${key}`, value]));
  const args = [...name.split('.'), ...positional.flatMap((key) => input[key] ?? []), ...words];
  if (name === 'merge.resolve') args.push('--ours', 1);
  vi.stubEnv('TILDE_TOKEN', token);
  const silenced = [process.stdout, process.stderr].map((stream) => vi.spyOn(stream, 'write').mockReturnValue(true));
  try {
    await createProgram().parseAsync([...args.map(String), '--json', '--server', t.adminUrl], { from: 'user' });
  } finally {
    for (const spy of silenced) spy.mockRestore();
    vi.unstubAllEnvs();
  }
}

test.each([
  ['REST', overHttp('http')],
  ['the console', overHttp('console')],
  ['the CLI', typed],
  ['runCommand', (name, input, token) => command(name, { ...input, token })],
])('through %s, the admin token opens every operation, and a wrong one none', async (_, send) => {
  for (const name of names) {
    expect(permissions[name].admin, name).toEqual({ on: 'anything', without: [] });
    expect(await verdictOn(send(name, inputFor(name), 'a-wrong-token-of-some-length')), name).toBe('refused');
    expect(await verdictOn(send(name, inputFor(name), t.token)), name).toBe('allowed');
  }
});

/** A project with an ordinary branch that expires. */
async function ordinaryBranch() {
  const main = await t.project();
  return { main, project: main.split('~')[0], branch: await t.fork(main, 'b', { ttl: '1h' }) };
}

describe('runCommand without the token', () => {
  /** For each scope: input that is outside it, and input that is inside. */
  const CASES = {
    anything: async (name) => [undefined, inputFor(name)],
    dryRun: async (name) => [inputFor(name), { ...inputFor(name), dryRun: true }],
    async sandbox(name) {
      const { project, branch } = await ordinaryBranch();
      const { alias } = await t.run('sandbox.create', { project });
      return [inputFor(name, { alias: branch }), inputFor(name, { alias })];
    },
    async keepingPins() {
      const alias = await t.project();
      await t.run('pin.create', { ref: alias, name: 'v1' });
      const [pinning] = (await t.run('op.list', { limit: 1 })).operations;
      const { operation } = await t.run('write', { alias, collection: 'docs', put: [{ _id: 1 }] });
      return [{ id: pinning.id }, { id: operation }];
    },
  };
  const lastOperation = async () => (await t.run('op.list', { limit: 1 })).operations;

  test.each(names)('%s', async (name) => {
    const { because, on, without = [] } = permissions[name].driver;
    const [outside, inside] = because ? [inputFor(name)] : await CASES[on](name);
    const values = { import: sharedMongod().uri, retention: '1d', maxBytes: 0 };
    const refused = [...without.map((argument) => ({ ...inside, [argument]: values[argument] })), outside];
    const before = await lastOperation();
    for (const input of refused.filter(Boolean))
      await expect(command(name, input)).rejects.toMatchObject({
        code: 13,
        message: expect.stringContaining('needs the admin token'),
      });
    expect(await lastOperation()).toEqual(before);
    if (inside) expect(await verdictOn(command(name, inside))).toBe('allowed');
  });
});

test("MCP offers the agent's operations and arguments, and holds each to its scope", async () => {
  const { main, project, branch } = await ordinaryBranch();
  const { client, call } = await startAgent(t.stateDir, '--allow-write', branch);
  const offered = new Map((await client.listTools()).tools.map((tool) => [tool.name, tool.inputSchema]));
  const verdict = (tool, input) => verdictOn(call(tool, input).then(({ error }) => error && Promise.reject(error)));
  const planInto = async (target) => ({ plan: (await t.preview(await t.fork(target))).plan });
  const CASES = {
    anything: async () => [undefined, { alias: branch }],
    ownBranch: async () => [{ alias: main }, { alias: branch }],
    ownSandbox: async () => [{ alias: branch }, { alias: (await call('sandbox_create', { project })).alias }],
    ownPlan: async () => [await planInto(main), { plan: (await call('merge_preview', { alias: branch })).plan }],
    ownTarget: async () => [{ plan: (await call('merge_preview', { alias: branch })).plan }, await planInto(branch)],
  };

  const allowed = names.filter((name) => !permissions[name].agent.because);
  expect(offered.size).toBe(allowed.length);
  for (const name of allowed) {
    const { on, without } = permissions[name].agent;
    const tool = tools.find(({ operation }) => operation === name).name;
    const all = Object.keys(operations[name].input.shape);
    expect([...Object.keys(offered.get(tool).properties), ...without].toSorted(), name).toEqual(all.toSorted());
    const [outside, inside] = await CASES[on]();
    if (outside) expect(await verdict(tool, inputFor(name, outside)), name).toBe('refused');
    expect(await verdict(tool, inputFor(name, inside)), name).toBe('allowed');
  }
});
