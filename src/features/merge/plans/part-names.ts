// How a part of a branch is shown.
import type { z } from 'zod';
import { someOf } from '../../../base/quote.ts';
import type { Known, Part } from '../../../history/ancestry/parts.ts';
import type { Plan } from '../../../history/records/plans.ts';
import type { mergePart } from '../diff/shapes.ts';

export type ShownPart = z.infer<typeof mergePart>;

const namesOf = (collections: Known[]) => [...new Set(collections.flatMap(({ names }) => names[0] ?? []))].sort();

const LISTED = 8;

const listOf = (names: string[]) => someOf(names, LISTED);

/** Such as "only the schema of orders, after LSN 12". */
export function describePart({ collections, schemaOnly, from, to }: ShownPart): string {
  const what = [schemaOnly && 'the schema', collections && listOf(collections)].filter(Boolean).join(' of ');
  const range = [from !== null && `after LSN ${from}`, to !== null && `up to LSN ${to}`].filter(Boolean).join(' and ');
  return `only ${what || 'what came'}${what && range ? ',' : ''} ${range}`.trimEnd();
}

/** The command that plans the same part again. */
export function previewCommand(source: string, target: string, part: ShownPart | null): string {
  const { collections, schemaOnly, from = null, to = null } = part ?? {};
  const word = (name: string) => (/^[\w.-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`);
  const flags = [
    ...(collections ?? []).map((name) => `--collection ${word(name)}`),
    schemaOnly && '--schema-only',
    from !== null && `--from ${from}`,
    to !== null && `--to ${to}`,
  ];
  return ['tilde merge preview', source, '--into', target, ...flags.filter(Boolean)].join(' ');
}

/** The part that a plan's preview asked for. */
export const askedOf = ({ asked }: Pick<Plan, 'asked'>): ShownPart | null =>
  JSON.parse(asked ?? 'null') as ShownPart | null;

/** A merge entry's detail, which ends in its part. */
export function withPartNamed(detail: string, part: Part | undefined): string {
  const [whole = ''] = detail.split(' (');
  if (!part) return whole;
  const without = part.except && `without ${listOf(namesOf(part.except))}`;
  const collections = part.only ? namesOf(part.only) : null;
  const shown = { collections, schemaOnly: part.schema ?? false, from: part.pick?.from.lsn ?? null, to: null };
  const only = (part.only || part.schema) && describePart(shown);
  return `${whole} (${[only, without].filter(Boolean).join(', ')})`;
}
