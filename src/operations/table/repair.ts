import { z } from 'zod';
import { outline } from '../../features/merge/diff/shapes.ts';
import { define } from './define.ts';
import * as f from './fields.ts';
import { resetResult } from './history.ts';

export const repairOperations = {
  'branch.refresh': define({
    summary: "Bring a branch to its parent's head, in place. Its URI and logins stay, and its own work is discarded",
    effect: 'change',
    input: z.strictObject({
      alias: f.alias,
      from: f.ref.describe('Another branch or position of the project to bring it to').optional(),
      backup: f.backup,
      dryRun: f.dryRun,
    }),
    positional: ['alias'],
    http: ['POST', '/branches/:alias/refresh'],
    output: resetResult.extend({ source: z.string() }),
    examples: ['shop~staging', 'shop~staging --from shop~main:eval-v1 --backup before-refresh'],
  }),
  revert: define({
    summary: 'Bring back some documents, or one collection with its definition, as they were at a position',
    effect: 'change',
    input: z.strictObject({
      alias: f.alias,
      collection: f.collection,
      id: z.array(f.value('An _id')).min(1).max(100_000).optional().describe('Only the document with this _id'),
      to: f.bound('The position whose state comes back: an LSN, a pin, a time or a whole reference'),
      dryRun: f.dryRun,
      online: f.online,
      writersStopped: f.writersStopped,
    }),
    positional: ['alias', 'collection'],
    http: ['POST', '/branches/:alias/revert'],
    output: z.object({
      alias: z.string(),
      dryRun: z.boolean(),
      collection: z.string(),
      to: z.string(),
      head: f.lsn,
      ...outline,
      operation: f.id,
    }),
    examples: ['shop orders --id 42 --to 1h', 'shop orders --to shop~main:1200 --dry-run'],
  }),
  undo: define({
    summary: "Take back a range of writes, or one command's, by appending their opposites. Later writes stay",
    effect: 'change',
    input: z.strictObject({
      alias: f.alias,
      from: f.bound('The first LSN or time to take back. Only --command needs none').optional(),
      to: f.bound('The last LSN or time to take back; the head by default').optional(),
      collection: f.collection.describe('Only this collection').optional(),
      actor: f.actor.optional().describe("Only this actor's writes"),
      command: f.command,
      ...f.author,
      byField: f.flag('Take back only the fields that they wrote, and keep later writes to other fields'),
      numbers: f.numbers.describe('By field, and take their difference out of a number that was written again'),
      arrays: f.arrays.describe(
        'By field, and take their additions and removals out of an array that was written again',
      ),
      dryRun: f.dryRun,
      online: f.online,
      writersStopped: f.writersStopped,
    }),
    positional: ['alias'],
    http: ['POST', '/branches/:alias/undo'],
    output: z.object({
      alias: z.string(),
      dryRun: z.boolean(),
      from: f.lsn,
      to: f.lsn,
      head: f.lsn,
      reverted: z.number(),
      skipped: z.number(),
      /** Entries that may be the named author's and may be another's. They stay, and are listed with the skipped. */
      unsure: z.number(),
      collections: outline.collections,
      examples: outline.examples,
      /** The first of what was skipped. `op show` has all. */
      reasons: z.array(z.object({ collection: z.string(), id: z.unknown().optional(), reason: z.string() })),
      operation: f.id,
    }),
    examples: [
      'shop --command 812 --by-field --dry-run',
      'shop --from 1h --user alice',
      'shop --from 1200 --to 1300 --dry-run',
      'shop --from "15m ago" --actor agent-7',
    ],
  }),
};
