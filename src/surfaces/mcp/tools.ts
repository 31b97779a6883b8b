// Which operations an agent gets, and what each asks of it. Every operation is in one of the two tables.
import { z } from 'zod';
import type { Operation } from '../../operations/table/define.ts';
import { type OperationName, operations } from '../../operations/table/index.ts';

const DEFAULT_TOOL_ITEMS = 20;
const MAX_TOOL_ITEMS = 200;

/** `branch`: the agent may change the branch that the input names. The others are explained in `grants.ts`. */
export type Need = 'nothing' | 'branch' | 'sandbox' | 'plan' | 'target';

interface Offer {
  needs: Need;
  /** The tool's name, where it is not the operation's with `_` for the dot. */
  name?: string;
  /** Follows the operation's summary. */
  advice?: string;
  /** It can overwrite or remove data, though its operation can be undone. */
  overwrites?: true;
  /** Arguments that are for a person to give. */
  without?: string[];
}

const read: Offer = { needs: 'nothing' };
const VALUES = 'Values are Extended JSON. A string is read as typed text, so the string 42 is "\\"42\\""';

const offers: Partial<Record<OperationName, Offer>> = {
  'project.list': read,
  'branch.list': read,
  status: read,
  'sandbox.create': {
    needs: 'nothing',
    advice: 'Any MongoDB driver can use its `uri`. To start from a pin, give `from`, such as shop~main:eval-v1',
  },
  'sandbox.extend': { needs: 'sandbox' },
  'branch.delete': {
    needs: 'sandbox',
    name: 'sandbox_discard',
    advice: 'It deletes sandboxes only',
    without: ['ifExists'],
  },
  log: read,
  show: { ...read, advice: VALUES },
  diff: read,
  write: { needs: 'branch', overwrites: true, advice: VALUES },
  reset: { needs: 'branch', overwrites: true, without: ['backup'] },
  undo: { needs: 'branch', overwrites: true, advice: 'A dry run works on any branch' },
  'pin.create': { needs: 'branch', advice: 'A sandbox that has a pin cannot be discarded, but expires with its pins' },
  'pin.list': read,
  'pin.delete': { needs: 'branch' },
  'merge.preview': { needs: 'nothing', advice: "Give the plan's number to a person, who reviews and applies it" },
  'merge.show': read,
  'merge.changes': read,
  'merge.list': read,
  'merge.resolve': { needs: 'plan', advice: VALUES },
  'merge.apply': {
    needs: 'target',
    overwrites: true,
    advice: 'It is refused unless you may change its target',
  },
  'op.show': read,
};

/** Left to people on purpose, each with the reason. */
export const withheld: Record<string, OperationName[]> = {
  'They change or remove a whole project': ['project.create', 'project.set', 'project.delete', 'gc', 'sandbox.sweep'],
  'They make something that never expires': ['branch.create', 'sandbox.keep', 'snapshot.create', 'op.pin'],
  'They act on what a person set up or did': [
    'branch.protect',
    'branch.unprotect',
    'op.unpin',
    'op.undo',
    'op.abandon',
  ],
  'They are for operators': [
    'checkout',
    'release',
    'snapshot.list',
    'verify',
    'op.list',
    'events',
    'backup',
    'doctor',
    'stats',
  ],
};

export interface Tool {
  name: string;
  operation: OperationName;
  needs: Need;
  description: string;
  inputSchema: z.ZodObject;
  annotations: { readOnlyHint: boolean; destructiveHint: boolean; openWorldHint: boolean };
}

const limit = z
  .number()
  .int()
  .min(1)
  .max(MAX_TOOL_ITEMS)
  .default(DEFAULT_TOOL_ITEMS)
  .describe('The most items to return');

export const tools = (Object.entries(offers) as [OperationName, Offer][]).map(([operation, offer]): Tool => {
  const { summary, effect, input, pages }: Operation = operations[operation];
  // An agent cannot know that nothing writes past the proxy.
  const without = ['writersStopped', ...(offer.without ?? [])];
  const kept = Object.entries(input.shape).filter(([name]) => !without.includes(name));
  return {
    name: offer.name ?? operation.replace('.', '_'),
    operation,
    needs: offer.needs,
    description: `${[summary, offer.advice].filter(Boolean).join('. ')}.`,
    inputSchema: z.strictObject({ ...Object.fromEntries(kept), ...(pages && { limit }) }),
    annotations: {
      readOnlyHint: effect === 'read',
      destructiveHint: effect === 'destroy' || offer.overwrites === true,
      openWorldHint: false,
    },
  };
});
