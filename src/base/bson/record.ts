// Tilde's own records, whose fields are numbers, text, or raw documents that must keep their bytes. A large change makes
// millions, so each is one allocation. Names are ASCII.
import { closingOffset, elementAt, stringOf, stringValue, Type, valueOf } from './raw.ts';

export type RecordFields = Record<string, number | string | Buffer | undefined>;

export function encodeRecord(fields: RecordFields): Buffer {
  let length = 5;
  for (const name in fields) {
    const value = fields[name];
    if (typeof value === 'number') length += name.length + 10;
    else if (typeof value === 'string') length += name.length + 7 + Buffer.byteLength(value);
    else if (value) length += name.length + 2 + value.length;
  }
  const record = Buffer.allocUnsafe(length);
  let at = record.writeInt32LE(length);
  for (const name in fields) {
    const value = fields[name];
    if (!value && value !== '' && typeof value !== 'number') continue;
    const type = at++;
    for (let index = 0; index < name.length; index++) record[at++] = name.charCodeAt(index);
    record[at++] = 0;
    if (typeof value === 'number') {
      record[type] = Type.double;
      at = record.writeDoubleLE(value, at);
    } else {
      record[type] = typeof value === 'string' ? Type.string : Type.document;
      const bytes = typeof value === 'string' ? stringValue(value) : value;
      record.set(bytes, at);
      at += bytes.length;
    }
  }
  record[at] = 0;
  return record;
}

/** The documents in the result share the record's memory. */
export function decodeRecord<Shape>(record: Buffer): Shape {
  const fields: RecordFields = {};
  const limit = closingOffset(record);
  for (let start = 4; start < limit; ) {
    const element = elementAt(record, start, limit);
    const { type, value } = element;
    const name = record.toString('latin1', start + 1, value - 1);
    if (type === Type.double) fields[name] = record.readDoubleLE(value);
    else if (type === Type.string) fields[name] = stringOf(record, element);
    else fields[name] = valueOf(record, element);
    start = element.end;
  }
  return fields as Shape;
}
