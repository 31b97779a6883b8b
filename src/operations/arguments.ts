// An operation's arguments as plain data, for the ways in that carry text: URLs and command lines.
import { z } from 'zod';
import type { Operation } from './table/define.ts';
import { type OperationName, operations } from './table/index.ts';

export type Schema = z.core.JSONSchema.JSONSchema;

export interface Argument {
  name: string;
  description: string;
  required: boolean;
  /** It takes several values. */
  list: boolean;
  schema: Schema;
  /** The schema of one value. */
  item: Schema;
}

export const allOperations = Object.entries(operations) as [OperationName, Operation][];

/** Read as input, a result may have further fields, so a client that was generated today survives an upgrade. */
export function schemaOf(type: z.ZodType): Schema {
  const { $schema: _, ...schema } = z.toJSONSchema(type, { io: 'input' });
  return schema;
}

export function argumentsOf(operation: Operation): Argument[] {
  const { properties = {}, required = [] } = schemaOf(operation.input);
  return Object.entries(properties as Record<string, Schema>).map(([name, schema]) => {
    const list = schema.type === 'array';
    const item = list ? (schema.items as Schema) : schema;
    return { name, description: schema.description ?? '', required: required.includes(name), list, schema, item };
  });
}

export const typesOf = (schema: Schema): string[] => (schema.anyOf ?? [schema]).flatMap(({ type }) => type ?? []);

/** Text that does not fit the schema is returned as it is, for the schema's own check to refuse. */
export function fromText(schema: Schema, text: string): unknown {
  const types = typesOf(schema);
  const numeric = types.includes('integer') || types.includes('number');
  // Where text is taken too, its handler says best what is wrong with a fraction or a sign.
  const number = types.includes('string') ? /^\s*\d{1,15}\s*$/ : /^\s*-?\d+(?:\.\d+)?\s*$/;
  if (numeric && number.test(text)) return Number(text);
  if (types.includes('boolean') && /^(?:true|false|1|0|)$/i.test(text)) return !/^(?:false|0)$/i.test(text);
  return text;
}
