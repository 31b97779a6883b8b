import { z } from 'zod';
import { collectionChange, conflictKind, documentChange, mergePart } from '../../features/merge/diff/shapes.ts';
import { define } from './define.ts';
import * as f from './fields.ts';

const conflict = z.object({
  /** Its number in the plan, from 1. */
  conflict: z.number(),
  kind: conflictKind,
  collection: z.string(),
  /** Left out where the conflict is on the collection itself. */
  id: z.unknown().optional(),
  path: z.array(z.string()),
  /** A side that lacks the value is left out. */
  base: z.unknown().optional(),
  ours: z.unknown().optional(),
  theirs: z.unknown().optional(),
  message: z.string(),
  /** For a unique value: the `_id` of the other document that would have it. */
  rival: z.unknown().optional(),
  /** For a document that MongoDB refuses: what both sides' changes and the choices on its fields make of it. */
  merged: z.unknown().optional(),
  /** The conflict on the whole document, which decides whatever is chosen here. */
  overruledBy: z.number().optional(),
  /** Set where a later conflict, on what holds this field, has taken its place. */
  replaced: z.literal(true).optional(),
  /** Whether `both` can settle it. */
  combinable: z.boolean(),
  resolution: z.enum(['ours', 'theirs', 'value', 'remove', 'both']).nullable(),
  /** The value that was given, or what both sides come to. */
  value: z.unknown().optional(),
});

/** Documents that the target gained after the fork, in a collection whose others the source has migrated. */
const warning = z.object({
  kind: z.literal('unmigrated'),
  collection: z.string(),
  /** How many documents the source modified. */
  migrated: z.number(),
  count: z.number(),
  /** A few of their ids. */
  examples: z.array(z.unknown()),
  message: z.string(),
});

const since = z.enum(['unchanged', 'written', 'deleted']);

const plan = z.object({
  plan: f.id,
  /** Theirs. */
  source: z.string(),
  /** Ours. */
  target: z.string(),
  state: z.enum(['open', 'applied', 'stale', 'undone', 'expired', 'discarded']),
  /** Why it is stale. */
  reason: z.string().nullable(),
  /** The last LSN of the source that it merges. */
  sourceLsn: f.lsn,
  /** What has become of each branch since the preview. The plan lacks what the source has written since. */
  sourceSince: since,
  targetSince: since,
  /** The online run that has applied a part of it. */
  online: z.object({ operation: f.id, paused: z.boolean() }).nullable(),
  /** Its target follows a database, so applying it and undoing that need `writeBack`. */
  writeBack: z.boolean(),
  numbers: f.numbers,
  arrays: f.arrays,
  /** Null for a whole branch. */
  part: mergePart.nullable(),
  conflicts: z.number(),
  unresolved: z.number(),
  /** What the target would gain and lose, with open conflicts taken as ours. */
  summary: f.summary,
  /** The operation that applied it, for `op undo`. */
  appliedBy: f.id.nullable(),
  createdAt: f.instant,
  expiresAt: f.instant,
});

const planId = f.id.describe('The plan, as `merge preview` printed it');
const numbers = (what: string) => z.array(f.id).max(100_000).default([]).describe(what);

export const reviewOperations = {
  diff: define({
    summary: 'Compare two positions, or show what a branch changed since its merge base with its parent',
    effect: 'read',
    input: z.strictObject({
      ref: f.ref,
      to: f.ref.describe('The position to compare the first with').optional(),
      collection: f.collection.describe('Only this collection').optional(),
      ...f.paging,
    }),
    positional: ['ref', 'to'],
    http: ['GET', '/refs/:ref/diff'],
    output: z.object({
      from: z.string(),
      to: z.string(),
      summary: f.summary,
      /** On the first page only: each collection that differs in any way. */
      collections: z.array(collectionChange),
      changes: z.array(documentChange),
      next: f.next,
    }),
    pages: 'changes',
    examples: ['shop~fix', 'shop~main:1200 shop~main --collection orders'],
  }),
  'merge.preview': define({
    summary: 'Plan a merge and find its conflicts. No branch changes',
    effect: 'change',
    input: z.strictObject({
      alias: f.alias.describe('The branch whose work is merged: theirs'),
      into: f.alias.describe('The branch that receives it: ours. Its parent by default').optional(),
      collection: z.array(f.collection).max(1000).default([]).describe('Only this collection'),
      schemaOnly: f.flag('Only collections, their names, options and indexes, and views. No documents'),
      from: f.bound('Only what came after this position of the source: an LSN, a pin or a time').optional(),
      to: f.bound('Only what came up to this position of the source. Its head by default').optional(),
      numbers: f.numbers,
      arrays: f.arrays,
    }),
    positional: ['alias'],
    http: ['POST', '/merges'],
    output: plan.extend({
      collections: z.array(collectionChange),
      warnings: z.array(warning),
      /** How many choices it took over from earlier plans of the same two branches. */
      kept: z.number(),
      /** The first conflicts. `merge show` pages through all. */
      items: z.array(conflict),
    }),
    examples: [
      'shop~fix',
      'shop~fix --numbers add --arrays combine',
      'shop~fix --collection orders --schema-only',
      'shop~fix --from 1200 --to 1250',
      'shop~main --into shop~fix',
    ],
  }),
  'merge.show': define({
    summary: "List a plan's conflicts",
    effect: 'read',
    input: z.strictObject({ plan: planId, unresolved: f.flag('Only those that are still open'), ...f.paging }),
    positional: ['plan'],
    http: ['GET', '/merges/:plan'],
    output: plan.extend({
      collections: z.array(collectionChange),
      warnings: z.array(warning),
      items: z.array(conflict),
      next: f.next,
    }),
    pages: 'items',
    examples: ['12 --unresolved'],
  }),
  'merge.changes': define({
    summary: 'List the documents that a plan would change in its target',
    effect: 'read',
    input: z.strictObject({ plan: planId, ...f.changeFilter, ...f.paging }),
    positional: ['plan'],
    http: ['GET', '/merges/:plan/changes'],
    output: z.object({ changes: z.array(documentChange), next: f.next }),
    pages: 'changes',
    examples: ['12', '12 --collection orders'],
  }),
  'merge.resolve': define({
    summary: "Settle some of a plan's conflicts",
    effect: 'change',
    input: z.strictObject({
      plan: planId,
      ours: numbers("A conflict that keeps the target's value"),
      theirs: numbers("A conflict that takes the source's value"),
      remove: numbers('A conflict whose field or document is removed'),
      both: numbers("A conflict on a number or an array that takes both sides' changes"),
      set: z
        .array(z.strictObject({ conflict: f.id, value: f.value('The value') }))
        .max(100_000)
        .default([])
        .describe('A conflict that takes a given value'),
    }),
    positional: ['plan'],
    http: ['POST', '/merges/:plan/resolutions'],
    output: plan,
    examples: ['12 --ours 1 --theirs 2', '12 --set 3=42', '12 --both 4', '12 --file resolutions.json', '12'],
  }),
  'merge.apply': define({
    summary: 'Apply a plan, all or nothing',
    effect: 'change',
    input: z.strictObject({
      plan: planId,
      strategy: z.enum(['ours', 'theirs']).optional().describe('Settles the conflicts that are still open'),
      online: f.online,
      writersStopped: f.writersStopped,
      writeBack: f.writeBack,
    }),
    positional: ['plan'],
    http: ['POST', '/merges/:plan/apply'],
    output: plan.extend({ head: f.lsn, operation: f.id }),
    examples: ['12', '12 --strategy theirs'],
  }),
  'merge.discard': define({
    summary: 'Drop a plan with its choices, and free what it holds. No branch changes',
    effect: 'change',
    input: z.strictObject({ plan: planId }),
    positional: ['plan'],
    http: ['DELETE', '/merges/:plan'],
    output: plan,
    examples: ['12'],
  }),
  'merge.list': define({
    summary: "List a project's merge plans, newest first",
    effect: 'read',
    input: z.strictObject({ project: f.project, ...f.paging }),
    positional: ['project'],
    http: ['GET', '/projects/:project/merges'],
    output: z.object({ plans: z.array(plan), next: f.next }),
    pages: 'plans',
    bare: true,
    examples: ['shop'],
  }),
};
