// Tilde's own records, whose fields are numbers, text, or raw documents that must keep their bytes.
import { documentOf, doubleValue, elements, field, nameOf, stringOf, stringValue, Type, valueOf } from './raw.ts';

export type RecordFields = Record<string, number | string | Buffer | undefined>;

export function encodeRecord(fields: RecordFields): Buffer {
  const encoded: Buffer[] = [];
  for (const [name, value] of Object.entries(fields)) {
    if (typeof value === 'string') {
      encoded.push(field(Type.string, name, stringValue(value)));
    } else if (typeof value === 'number') {
      encoded.push(field(Type.double, name, doubleValue(value)));
    } else if (value) {
      encoded.push(Buffer.from(`${String.fromCharCode(Type.document)}${name}\0`), value);
    }
  }
  return documentOf(encoded);
}

/** The documents in the result share the record's memory. */
export function decodeRecord<Shape>(record: Buffer): Shape {
  const fields: RecordFields = {};
  for (const element of elements(record)) {
    const { type, value } = element;
    const name = nameOf(record, element);
    if (type === Type.double) fields[name] = record.readDoubleLE(value);
    else if (type === Type.string) fields[name] = stringOf(record, element);
    else fields[name] = valueOf(record, element);
  }
  return fields as Shape;
}
