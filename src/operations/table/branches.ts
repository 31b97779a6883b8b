import { z } from 'zod';
import { define } from './define.ts';
import * as f from './fields.ts';

const branch = z.object({
  alias: z.string(),
  uri: z.string(),
  parent: z.string().nullable(),
  base: f.lsn,
  head: f.lsn,
  /** The physical database, or null if the branch is not live. */
  database: z.string().nullable(),
  /** How many collections and views that database is still to be given. */
  pending: z.number().int(),
  actor: z.string(),
  sandbox: z.boolean(),
  protected: z.boolean(),
  mergeOnly: z.boolean(),
  expiresAt: f.instant.nullable(),
  createdAt: f.instant,
});

const gap = z.object({
  /** Null where the gap covers every collection. */
  collection: z.string().nullable(),
  from: f.lsn,
  /** The first position that is readable again, or null until the rescan has finished. */
  to: f.lsn.nullable(),
  reason: z.string(),
});

const capture = z.enum(['ok', 'degraded']);

/** The online changes that have stopped part of the way. Each applies a plan, or undoes an operation. */
const paused = z.array(
  z.object({
    alias: z.string(),
    operation: f.id,
    plan: f.id.nullable(),
    undoes: f.id.nullable(),
    documents: z.number(),
    writeBack: z.boolean(),
  }),
);

const branchStatus = branch.extend({
  capture,
  problem: z.string().nullable(),
  following: f.following.nullable(),
  gaps: z.array(gap),
  discarded: z.array(z.object({ from: f.lsn, to: f.lsn })),
  /** History below this LSN has been reclaimed; 0 if none has. */
  floor: f.lsn,
  paused,
});

const serverStatus = z.object({
  version: z.string(),
  uri: z.string(),
  upstream: z.string(),
  stateDir: z.string(),
  capture,
  /** Degraded while the proxy reaches no primary. */
  proxy: capture,
  problem: z.string().nullable(),
  lagSeconds: z.number(),
  projects: z.number(),
  branches: z.number(),
  live: z.array(z.object({ alias: z.string(), head: f.lsn, database: z.string(), capture })),
  sources: z.array(f.following.extend({ project: z.string() })),
  paused,
  /** The deployment's projects that no running server owns, as after the loss of a state directory. */
  unowned: z.array(
    z.object({
      name: z.string(),
      installation: z.string(),
      copies: z.array(z.object({ alias: z.string(), database: z.string() })),
      fix: z.string(),
    }),
  ),
});

const onBranch = (summary: string, method: 'PUT' | 'DELETE', path: string) =>
  define({
    summary,
    effect: 'change',
    input: z.strictObject({ alias: f.alias }),
    positional: ['alias'],
    http: [method, path],
    output: branch,
    examples: ['shop~fix'],
  });

export const branchOperations = {
  'branch.create': define({
    summary: 'Fork a branch',
    effect: 'change',
    input: z.strictObject({
      alias: f.alias,
      from: f.forkPoint,
      empty: f.flag('Keep collections, indexes and validators, but no documents'),
      ttl: f.duration('Delete the branch after this long').optional(),
      actor: f.actor.optional().describe("The label on the branch's writes; its name by default"),
      ifNotExists: f.flag('Succeed if the branch is already there'),
    }),
    positional: ['alias'],
    http: ['POST', '/branches'],
    output: branch.extend({ created: z.boolean() }),
    examples: ['shop~fix', 'shop~rescue --from "shop~main:15m ago"', 'shop~pr-42 --ttl 7d --if-not-exists'],
  }),
  'branch.list': define({
    summary: "List a project's branches",
    effect: 'read',
    input: z.strictObject({ project: f.project, ...f.paging }),
    positional: ['project'],
    http: ['GET', '/projects/:project/branches'],
    output: z.object({ branches: z.array(branch), next: f.next }),
    pages: 'branches',
    bare: true,
    examples: ['shop'],
  }),
  'branch.delete': define({
    summary: 'Delete a branch and the history that only it holds. This cannot be undone',
    effect: 'destroy',
    input: z.strictObject({ alias: f.alias, ifExists: f.flag('Succeed if there is no such branch') }),
    positional: ['alias'],
    http: ['DELETE', '/branches/:alias'],
    output: z.object({ alias: z.string(), deleted: z.boolean() }),
    examples: ['shop~fix'],
  }),
  'branch.protect': define({
    summary: 'Block delete, reset, expiry and dropDatabase, and any change by the role develop',
    effect: 'change',
    input: z.strictObject({
      alias: f.alias,
      mergeOnly: f.flag("Also refuse clients' writes and `write`. Merges and repairs go on"),
    }),
    positional: ['alias'],
    http: ['PUT', '/branches/:alias/protection'],
    output: branch.extend({ warnings: z.array(z.string()) }),
    examples: ['shop~fix', 'shop~staging --merge-only'],
  }),
  'branch.unprotect': onBranch("Lift a branch's protection", 'DELETE', '/branches/:alias/protection'),
  checkout: onBranch('Give a branch its working copy now, ahead of its first command', 'PUT', '/branches/:alias/copy'),
  release: onBranch("Give up a branch's working copy. Its history stays", 'DELETE', '/branches/:alias/copy'),
  status: define({
    summary: 'Show the state of the server, or of one branch',
    effect: 'read',
    input: z.strictObject({ alias: f.alias.optional() }),
    positional: ['alias'],
    http: ['GET', '/status'],
    output: z.union([branchStatus, serverStatus]),
    examples: ['', 'shop~main'],
  }),
  'sandbox.create': define({
    summary: 'Fork a branch that expires, and check it out',
    effect: 'change',
    input: z.strictObject({
      project: f.project,
      from: f.forkPoint,
      name: f.name('A name for the sandbox; a random one by default').optional(),
      ttl: f.duration('Delete the sandbox after this long').default('1h'),
      ifNotExists: f.flag('Succeed if a sandbox of this name is already there, and leave it as it is'),
    }),
    positional: ['project'],
    http: ['POST', '/projects/:project/sandboxes'],
    output: branch.extend({ created: z.boolean(), warnings: z.array(z.string()) }),
    examples: ['shop', 'shop --from shop~main:eval-v1 --ttl 15m', 'shop --name pr-42 --if-not-exists'],
  }),
  'sandbox.extend': define({
    summary: 'Let a sandbox live for this long from now',
    effect: 'change',
    input: z.strictObject({ alias: f.alias, ttl: f.duration('The time to live, from now') }),
    positional: ['alias'],
    http: ['PUT', '/branches/:alias/expiry'],
    output: branch,
    examples: ['shop~agent --ttl 1h'],
  }),
  'sandbox.keep': onBranch('Turn a sandbox into a branch that does not expire', 'DELETE', '/branches/:alias/expiry'),
  'sandbox.sweep': define({
    summary: "Delete a project's expired branches now",
    effect: 'destroy',
    input: z.strictObject({ project: f.project }),
    positional: ['project'],
    http: ['POST', '/projects/:project/sweep'],
    output: z.object({
      deleted: z.array(z.string()),
      kept: z.array(z.object({ alias: z.string(), reason: z.string() })),
    }),
    examples: ['shop'],
  }),
};
