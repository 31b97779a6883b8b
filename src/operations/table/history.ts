import { z } from 'zod';
import { documentChange, outline } from '../../features/merge/diff/shapes.ts';
import { define } from './define.ts';
import * as f from './fields.ts';

const entry = z.object({
  lsn: f.lsn,
  /** `put` and `delete` for documents; `create`, `alter`, `rename` and `drop` for collections; `reset`, `gap`, ... */
  op: z.string(),
  /** The branch that holds the entry: an ancestor, for one from before the fork. */
  branch: z.string(),
  time: f.instant,
  actor: z.string(),
  /** Each is null where it is not known. */
  user: z.string().nullable(),
  app: z.string().nullable(),
  command: f.id.nullable(),
  /** Where the command is not certain: those that may have made it. */
  candidates: z.array(z.object({ command: f.id, user: z.string().nullable(), app: z.string().nullable() })).optional(),
  /** The plan that brought it from another branch. */
  merge: f.id.optional(),
  /** The operation that made it, if Tilde did. */
  operation: f.id.optional(),
  /** The first LSN of the entry's transaction. */
  transaction: f.lsn.nullable(),
  collection: z.string().nullable(),
  id: z.unknown().optional(),
  /** In the log of one document: the document as the entry left it. */
  document: f.document.optional(),
  /** There too, if the collection is named: what the entry changed. It is left out where a gap hides that. */
  fields: documentChange.shape.fields.optional(),
  detail: z.string().optional(),
});

const command = z.object({
  id: f.id,
  /** Such as `update`, `drop` or `transaction`. */
  name: z.string(),
  user: z.string().nullable(),
  app: z.string().nullable(),
  /** When it was sent. */
  time: f.instant,
  branch: z.string(),
  /** Null if it wrote to several. */
  collection: z.string().nullable(),
  collections: z.array(z.string()),
  /** Its filter and its update, without their values. */
  shape: z.string().nullable(),
  /** The entries that it made, and those that it or another may have. */
  entries: z.number(),
  unsure: z.number(),
  from: f.lsn,
  to: f.lsn,
  /** The plan that brought it from another branch. */
  merge: f.id.nullable(),
});

const pin = z.object({ name: z.string(), ref: z.string(), uri: z.string(), lsn: f.lsn, createdAt: f.instant });

const snapshot = z.object({
  ref: z.string(),
  lsn: f.lsn,
  documents: z.number(),
  /** Stored bytes of all its chunks, and of those that it added to the store. */
  bytes: z.number(),
  writtenBytes: z.number(),
  createdAt: f.instant,
});

export const resetResult = z.object({
  alias: z.string(),
  dryRun: z.boolean(),
  /** The head before, the target, and the head after. */
  from: f.lsn,
  to: f.lsn,
  head: f.lsn,
  backup: z.string().nullable(),
  ...outline,
  operation: f.id,
});

export const historyOperations = {
  log: define({
    summary: "List a branch's entries, newest first",
    effect: 'read',
    input: z.strictObject({
      ref: f.ref,
      collection: f.collection.describe('Only this collection').optional(),
      id: f.value('Only the document with this _id').optional(),
      since: f.time('Only entries from this time on').optional(),
      until: f.time('Only entries up to this time').optional(),
      ...f.author,
      command: f.command,
      actor: f.actor.optional().describe("Only this actor's entries"),
      op: z.enum(['put', 'delete']).optional().describe('Only documents that were written, or deleted'),
      ...f.paging,
    }),
    positional: ['ref'],
    http: ['GET', '/refs/:ref/log'],
    output: z.object({
      entries: z.array(entry),
      next: f.next,
      /** Set on the last page if older entries have been reclaimed: the LSN up to which they were. */
      reclaimed: f.lsn.nullable(),
    }),
    pages: 'entries',
    examples: ['shop', 'shop~fix --collection orders --id 42', 'shop --since 15m --user alice'],
  }),
  commands: define({
    summary: 'List the commands that wrote to a branch, and who sent them, newest first',
    effect: 'read',
    input: z.strictObject({
      ref: f.ref,
      ...f.author,
      collection: f.collection.describe('Only those that wrote to a collection of this name').optional(),
      since: f.time('Only those that wrote from this time on').optional(),
      until: f.time('Only those that wrote up to this time').optional(),
      minEntries: z.number().int().min(0).optional().describe('Only those with at least so many entries'),
      ...f.paging,
    }),
    positional: ['ref'],
    http: ['GET', '/refs/:ref/commands'],
    output: z.object({ commands: z.array(command), next: f.next }),
    pages: 'commands',
    examples: ['shop --since 1h --min-entries 100', 'shop --user alice --collection orders'],
  }),
  show: define({
    summary: 'Print documents as they are at a position, without a checkout',
    effect: 'read',
    input: z.strictObject({
      ref: f.ref,
      collection: f.collection,
      id: f.value('Only the document with this _id').optional(),
      ...f.paging,
    }),
    positional: ['ref', 'collection'],
    http: ['GET', '/refs/:ref/documents'],
    output: z.object({ lsn: f.lsn, documents: z.array(f.document), next: f.next }),
    pages: 'documents',
    examples: ['shop orders', 'shop~main:1200 orders --id 42'],
  }),
  locate: define({
    summary: 'Find the LSN that a reference names, and a URI that reads it',
    effect: 'read',
    input: z.strictObject({
      ref: f.ref,
      pastTransaction: f.flag('Take an LSN inside a transaction as the end of that transaction'),
    }),
    positional: ['ref'],
    http: ['GET', '/refs/:ref/position'],
    output: z.object({ ref: z.string(), lsn: f.lsn, uri: z.string() }),
    examples: ['shop~main:2026-12-30T10:00:00.250Z', 'shop~main:1201 --past-transaction'],
  }),
  write: define({
    summary: 'Put and delete documents on a branch, live or not, all or nothing',
    effect: 'change',
    input: z.strictObject({
      alias: f.alias,
      collection: f.collection,
      put: z.array(f.value('A document')).max(100_000).default([]).describe('A document to insert or replace'),
      delete: z.array(f.value('An _id')).max(100_000).default([]).describe('The _id of a document to delete'),
      actor: f.actor.optional().describe("The label on these writes; the branch's by default"),
      writersStopped: f.writersStopped,
    }),
    positional: ['alias', 'collection'],
    http: ['POST', '/branches/:alias/writes'],
    output: z.object({ alias: z.string(), put: z.number(), deleted: z.number(), head: f.lsn, operation: f.id }),
    examples: [`shop~fix orders --put '{"_id": 42, "paid": true}' --delete 43`],
  }),
  reset: define({
    summary: 'Take a branch back to an earlier position. What is discarded stays readable',
    effect: 'change',
    input: z.strictObject({
      alias: f.alias,
      to: f.ref.describe('The position to go back to'),
      backup: f.backup,
      dryRun: f.dryRun,
      writersStopped: f.writersStopped,
    }),
    positional: ['alias'],
    http: ['POST', '/branches/:alias/reset'],
    output: resetResult,
    examples: ['shop --to shop~main:1200 --backup before-reset', 'shop~fix --to "shop~fix:15m ago" --dry-run'],
  }),
  'pin.create': define({
    summary: 'Name a position, and keep it readable until the pin is deleted',
    effect: 'change',
    input: z.strictObject({ ref: f.ref, name: f.name('A name for the pin') }),
    positional: ['ref'],
    http: ['POST', '/pins'],
    output: pin,
    examples: ['shop --name eval-v1'],
  }),
  'pin.list': define({
    summary: "List a project's pins",
    effect: 'read',
    input: z.strictObject({ project: f.project, ...f.paging }),
    positional: ['project'],
    http: ['GET', '/projects/:project/pins'],
    output: z.object({ pins: z.array(pin), next: f.next }),
    pages: 'pins',
    bare: true,
    examples: ['shop'],
  }),
  'pin.delete': define({
    summary: 'Delete a pin. GC may then reclaim its state',
    effect: 'destroy',
    input: z.strictObject({ ref: f.ref.describe('The pin, such as shop~main:eval-v1') }),
    positional: ['ref'],
    http: ['DELETE', '/pins/:ref'],
    output: pin,
    examples: ['shop~main:eval-v1'],
  }),
  'snapshot.create': define({
    summary: 'Snapshot a position, so that reads near it replay less',
    effect: 'change',
    input: z.strictObject({ ref: f.ref }),
    positional: ['ref'],
    http: ['POST', '/snapshots'],
    output: snapshot.extend({ created: z.boolean() }),
    examples: ['shop'],
  }),
  'snapshot.list': define({
    summary: "List a branch's snapshots, newest first",
    effect: 'read',
    input: z.strictObject({ alias: f.alias, ...f.paging }),
    positional: ['alias'],
    http: ['GET', '/branches/:alias/snapshots'],
    output: z.object({ snapshots: z.array(snapshot), next: f.next }),
    pages: 'snapshots',
    bare: true,
    examples: ['shop'],
  }),
  verify: define({
    summary:
      'Check that heads, pins and merge bases can be read, re-hash the store, and compare live copies with history',
    effect: 'read',
    input: z.strictObject({ alias: f.alias.optional() }),
    positional: ['alias'],
    http: ['POST', '/verify'],
    output: z.object({
      /** When false, the CLI prints the result and exits 1. */
      ok: z.boolean(),
      blocks: z.number(),
      chunks: z.number(),
      copies: z.array(z.object({ alias: z.string(), documents: z.number() })),
      problems: z.array(z.string()),
    }),
    examples: ['', 'shop~main'],
  }),
};
