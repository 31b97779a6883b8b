import { z } from 'zod';
import { define } from './define.ts';
import * as f from './fields.ts';

export const serverOperations = {
  backup: define({
    summary: 'Copy the journal and its chunks while the server runs. A repeat adds only what is new',
    effect: 'change',
    input: z.strictObject({
      destination: z
        .string()
        .min(1)
        .max(8192)
        .describe("A directory on the server's machine, or an object-store URL")
        .meta({ format: 'path' }),
    }),
    positional: ['destination'],
    http: ['POST', '/backups'],
    output: z.object({
      destination: z.string(),
      createdAt: f.instant,
      chunks: z.number(),
      writtenChunks: z.number(),
      writtenBytes: z.number(),
    }),
    examples: ['/backups/tilde', 's3://bucket/tilde-backup'],
  }),
  doctor: define({
    summary: 'Try everything that the server depends on, and say how to fix what fails',
    effect: 'read',
    input: z.strictObject({}),
    positional: [],
    http: ['POST', '/doctor'],
    output: z.object({
      /** When false, the CLI prints the result and exits 1. */
      ok: z.boolean(),
      checks: z.array(
        z.object({
          name: z.string(),
          outcome: z.enum(['ok', 'warning', 'failed']),
          detail: z.string(),
          fix: z.string().nullable(),
        }),
      ),
    }),
    examples: [''],
  }),
  stats: define({
    summary: 'Show capture health and storage over the last day, oldest first',
    effect: 'read',
    input: z.strictObject({}),
    positional: [],
    http: ['GET', '/stats'],
    output: z.object({
      samples: z.array(
        z.object({
          time: f.instant,
          lagSeconds: z.number(),
          entriesPerSecond: z.number(),
          degraded: z.number(),
          journalBytes: z.number(),
          chunkBytes: z.number(),
        }),
      ),
    }),
    examples: [''],
  }),
};
