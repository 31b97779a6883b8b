import { z } from 'zod';
import { collectionChange, documentChange } from '../../features/merge/diff/shapes.ts';
import { define } from './define.ts';
import * as f from './fields.ts';

const MAX_EVENT_WAIT_SECONDS = 60;

const outcome = z.enum(['running', 'succeeded', 'failed', 'interrupted']);

const operation = z.object({
  id: f.id,
  name: z.string(),
  caller: z.string(),
  input: f.document,
  startedAt: f.instant,
  durationMs: z.number().nullable(),
  outcome,
  /** The kind of step that `op undo` would take first, or null if it has no inverse. */
  inverse: z.string().nullable(),
  undoneBy: f.id.nullable(),
  pinned: z.boolean(),
});

const output = z.object({
  name: z.string(),
  records: z.number(),
  bytes: z.number(),
  preview: z.array(z.string()),
  truncated: z.boolean(),
  agedOut: z.boolean(),
  leaseUntil: f.instant.nullable(),
});

const event = z.object({
  seq: z.number(),
  time: f.instant,
  /** `operation.started`, `operation.finished`, `branch.expired`, `gap.opened`, ... */
  type: z.string(),
  operation: f.id.nullable(),
  detail: f.document,
});

const id = f.id.describe('The operation, as `op list` shows it');
const onOperation = (summary: string, method: 'PUT' | 'DELETE') =>
  define({
    summary,
    effect: 'change',
    input: z.strictObject({ id }),
    positional: ['id'],
    http: [method, '/operations/:id/pin'],
    output: operation,
    examples: ['12'],
  });

export const journalOperations = {
  'op.list': define({
    summary: 'List the operations that users asked for, newest first',
    effect: 'read',
    input: z.strictObject({ ...f.paging }),
    positional: [],
    http: ['GET', '/operations'],
    output: z.object({ operations: z.array(operation), next: f.next }),
    pages: 'operations',
    bare: true,
    examples: [''],
  }),
  'op.show': define({
    summary: 'Show an operation with its result and outputs',
    effect: 'read',
    input: z.strictObject({
      id,
      output: f.name('List the records of this output').optional(),
      ...f.paging,
    }),
    positional: ['id'],
    http: ['GET', '/operations/:id'],
    output: operation.extend({
      /** What it returned, or its error. */
      result: z.unknown(),
      outputs: z.array(output),
      records: z.array(z.string()),
      next: f.next,
    }),
    pages: 'records',
    examples: ['12', '12 --output skipped'],
  }),
  'op.changes': define({
    summary: 'List what a merge, an undo, a revert, a reset or a write set out to change, by field',
    effect: 'read',
    input: z.strictObject({ id, ...f.changeFilter, ...f.paging }),
    positional: ['id'],
    http: ['GET', '/operations/:id/changes'],
    output: z.object({
      /** The branch that it was for, unless that is gone. */
      alias: z.string().nullable(),
      /** On the first page only, and whatever the filter. */
      summary: f.summary.nullable(),
      collections: z.array(collectionChange),
      changes: z.array(documentChange),
      next: f.next,
    }),
    pages: 'changes',
    examples: ['12', '12 --collection orders --document 42'],
  }),
  'op.pin': onOperation("Keep an operation's outputs, and so its inverse, until it is unpinned", 'PUT'),
  'op.unpin': onOperation("Let an operation's outputs age out again", 'DELETE'),
  'op.undo': define({
    summary: 'Reverse a merge, an undo, a reset, a write, or the creation or deletion of a pin',
    effect: 'change',
    input: z.strictObject({ id, online: f.online, writersStopped: f.writersStopped, writeBack: f.writeBack }),
    positional: ['id'],
    http: ['POST', '/operations/:id/undo'],
    output: z.object({ undone: f.id, steps: z.array(z.string()), operation: f.id }),
    examples: ['12'],
  }),
  'op.cancel': define({
    summary: 'Stop an online change after its current batch. What it has written stays, and `op undo` takes that back',
    effect: 'change',
    input: z.strictObject({ id }),
    positional: ['id'],
    http: ['POST', '/operations/:id/cancel'],
    output: z.object({ cancelled: f.id, alias: z.string(), writeBack: z.boolean(), operation: f.id }),
    examples: ['12'],
  }),
  'op.abandon': define({
    summary: 'Give up on a rollback that keeps failing, or on the rest of a paused online change',
    effect: 'change',
    input: z.strictObject({ id }),
    positional: ['id'],
    http: ['POST', '/operations/:id/abandon'],
    output: z.object({ alias: z.string(), rebuilt: z.boolean(), operation: f.id }),
    examples: ['12'],
  }),
  events: define({
    summary: 'List what has happened, oldest first',
    effect: 'read',
    input: z.strictObject({
      after: z.number().int().min(0).optional().describe('Only events after this sequence number'),
      wait: z
        .number()
        .min(0)
        .max(MAX_EVENT_WAIT_SECONDS)
        .default(0)
        .describe('If there is none yet, wait for one for up to so many seconds'),
      ...f.paging,
    }),
    positional: [],
    http: ['GET', '/events'],
    output: z.object({ events: z.array(event), latest: z.number(), next: f.next }),
    pages: 'events',
    examples: ['--after 120', '--follow'],
  }),
};
