// Takes a time series' bucket apart. MongoDB would do it only for one that is stored, which a masked one must never be.
import { readColumn } from './column.ts';
import { BINARY_HEADER_BYTES, documentOf, elements, field, find, malformed, nameOf, Type, valueOf } from './raw.ts';

/** As a client reads them, but for the order of their fields. */
export function measurementsOf(bucket: Buffer, metaField: string | undefined): Buffer[] {
  const [data, meta] = [find(bucket, 'data'), find(bucket, 'meta')];
  if (data?.type !== Type.document) throw malformed('a bucket has no data');
  const rows = new Map<number, Buffer[]>();
  const add = (row: number, bytes: Buffer) => (rows.get(row) ?? rows.set(row, []).get(row)!).push(bytes);
  for (const column of elements(bucket, data.value)) {
    const name = bucket.subarray(column.start + 1, column.value - 1);
    if (column.type === Type.binary) {
      const values = readColumn(bucket.subarray(column.value + BINARY_HEADER_BYTES, column.end));
      for (const [row, found] of values.entries()) if (found) add(row, field(found.type, name, found.value));
    } else {
      for (const cell of elements(bucket, column.value))
        add(Number(nameOf(bucket, cell)), field(cell.type, name, valueOf(bucket, cell)));
    }
  }
  const shared = meta && metaField !== undefined ? [field(meta.type, metaField, valueOf(bucket, meta))] : [];
  return [...rows].sort(([a], [b]) => a - b).map(([, fields]) => documentOf([...fields, ...shared]));
}
