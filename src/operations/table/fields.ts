// Arguments and result fields that several operations share. Text is parsed by the handlers, in one place each.
import { z } from 'zod';
import { MONGO_URI } from '../../base/refs/mongo-uri.ts';

export const DEFAULT_PAGE_ITEMS = 50;
const MAX_PAGE_ITEMS = 10_000;

const text = z.string().max(1024);

export const name = (what: string) => text.describe(what);
export const project = text.describe('The project');
export const alias = text.describe('A branch, such as shop~fix');
export const ref = text.describe('A branch, or a position on it: shop~main, shop~main:1200, :pin or :time');
export const collection = text.describe('A collection');
export const actor = z.string().trim().min(1).max(128);
export const flag = (what: string) => z.boolean().optional().describe(what);
export const duration = (what: string) => text.describe(`${what}, such as 15m, 1h or 7d`);
export const time = (what: string) => text.describe(`${what}, such as 2026-12-30T10:00:00Z or "15m ago"`);
export const size = (what: string) =>
  z.union([z.number().int().nonnegative(), text]).describe(`${what}, such as 500000000 or 10GB`);

/** A BSON value. A string is read as text that a person typed; anything else as Extended JSON. */
export const value = (what: string) => z.unknown().describe(what).meta({ format: 'ejson' });

export const paging = {
  limit: z.number().int().min(1).max(MAX_PAGE_ITEMS).default(DEFAULT_PAGE_ITEMS).describe('The most items to return'),
  cursor: z.string().max(8192).optional().describe("The previous page's `next`"),
};
export const changeFilter = {
  collection: collection.describe('Only the documents of this collection').optional(),
  document: value('Only the document with this _id').optional(),
};
export const forkPoint = ref.describe('The branch or position to fork; main by default').optional();
export const backup = name('First fork the present state as a branch of this name').optional();
export const dryRun = flag('Only say what would change');
export const online = flag('Go in short batches that hold no writer, and that may be seen one by one');
export const writersStopped = flag('For an adopted database: nothing writes to it past the proxy meanwhile');
export const author = {
  user: text.optional().describe('Only the writes of this login, such as alice or alice@shop'),
  app: text.optional().describe('Only the writes of connections with this appName'),
};
export const command = z
  .number()
  .int()
  .min(1)
  .optional()
  .describe('Only the writes of this command, as `commands` lists it');
export const numbers = z
  .enum(['add'])
  .optional()
  .describe('Where both sides changed a number, add both differences to it');
export const arrays = z
  .enum(['combine'])
  .optional()
  .describe("Where both sides changed an array, keep both sides' additions and removals");
export const bound = (what: string) => z.union([z.number().int().min(0), text]).describe(what);

export const id = z.number().int().min(1);
export { summary } from '../../features/merge/diff/shapes.ts';
export const next = z.string().nullable();
export const lsn = z.number().int();
export const instant = z.iso.datetime();
export const document = z.record(z.string(), z.unknown());

// Checked before the input is journaled: without its scheme, a password in a URI would not be recognised as one.
const URI_EXPECTED = 'expected a URI that starts with mongodb:// or mongodb+srv://';
export const sourceUri = (what: string) => z.string().max(8192).regex(MONGO_URI, URI_EXPECTED).describe(what);
export const writeBack = sourceUri(
  'For a followed main: write to its source, as the user in this URI. The URI serves this run alone',
).optional();
/** A MongoDB URI with a database, or a reference. */
export const source = (what: string) =>
  z
    .string()
    .max(8192)
    .regex(new RegExp(`${MONGO_URI.source}|^\\s*[\\w-]+~[^@/?]*$`), `${URI_EXPECTED}, or a reference such as shop~main`)
    .describe(what);
export const following = z.object({ source: z.string(), lagSeconds: z.number(), problem: z.string().nullable() });
