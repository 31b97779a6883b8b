// How changes and conflicts are shown, on every surface.
import { z } from 'zod';

/** Documents by how they differ, and the collections whose name, options or indexes do. */
export const summary = z.object({
  added: z.number(),
  modified: z.number(),
  removed: z.number(),
  collections: z.number(),
});

/** A field, an index or an option that differs. A side that lacks it is left out. */
const detail = { before: z.unknown().optional(), after: z.unknown().optional() };

export const collectionChange = z.object({
  name: z.string(),
  change: z.enum(['created', 'dropped', 'renamed', 'altered', 'unchanged']),
  view: z.boolean(),
  renamedFrom: z.string().nullable(),
  options: z.array(z.object({ name: z.string(), ...detail })),
  indexes: z.array(z.object({ name: z.string(), ...detail })),
  added: z.number(),
  modified: z.number(),
  removed: z.number(),
});

export const documentChange = z.object({
  collection: z.string(),
  id: z.unknown(),
  change: z.enum(['added', 'modified', 'removed']),
  /** An added or removed document is one item, with an empty path. */
  fields: z.array(z.object({ path: z.array(z.string()), ...detail })),
});

/** A change in short. Only a dry run has examples. */
export const outline = { summary, collections: z.array(collectionChange), examples: z.array(documentChange) };

/** The part of a branch that a plan merges. Its range is what came after `from`, up to and including `to`. */
export const mergePart = z.object({
  collections: z.array(z.string()).nullable(),
  schemaOnly: z.boolean(),
  from: z.number().nullable(),
  to: z.number().nullable(),
});

export const conflictKind = z.enum([
  'field',
  'number',
  'edit-delete',
  'drop-modify',
  'catalog',
  'unique',
  'index',
  'validator',
]);
