// Values side by side.
import { useMemo, useState } from 'react';
import { displayedFields } from '../../src/base/bson/escapes.ts';
import type { FieldChange } from '../api/types.ts';
import { count, counted, fieldPath, isDocument, shellText } from './format.ts';

const FOLDED_CHARS = 600;
const FOLDED_FIELDS = 12;
const MAX_VALUE_CHARS = 200_000;
const MAX_FIELDS = 2000;
/** Shorter values are read whole, so the part that differs is not marked. */
const MARKED_FROM_CHARS = 40;
const CONTEXT_CHARS = 120;

const textOf = (value: unknown) => (value === undefined ? undefined : shellText(value, ''));

/** The span of `text` that is left once the start and the end that it shares with `other` are taken away. */
function differingSpan(text: string, other: string): [number, number] {
  const shortest = Math.min(text.length, other.length);
  let [start, tail] = [0, 0];
  while (start < shortest && text[start] === other[start]) start++;
  while (tail < shortest - start && text.at(-1 - tail) === other.at(-1 - tail)) tail++;
  // Not between the halves of a surrogate pair.
  const whole = (at: number) => at - Number((text.codePointAt(at - 1) ?? 0) > 0xffff);
  return [whole(start), whole(text.length - tail)];
}

/** A long value is folded around the place where it first differs from `other`. */
export function Value({ value, other, tone = '' }: { value: unknown; other?: unknown; tone?: string }) {
  const [unfolded, setUnfolded] = useState(false);
  const [text, start, end] = useMemo(() => {
    const [own, compared] = [textOf(value), textOf(other)];
    const marked = own && compared && own !== compared && own.length >= MARKED_FROM_CHARS;
    return [own, ...(marked ? differingSpan(own, compared) : ([0, 0] as const))] as const;
  }, [value, other]);
  if (text === undefined) return <div className="value absent">absent</div>;
  const limit = unfolded ? MAX_VALUE_CHARS : FOLDED_CHARS;
  const from = text.length > limit ? Math.max(0, start - CONTEXT_CHARS) : 0;
  const to = Math.min(text.length, from + limit);
  const hidden = text.length - (to - from);
  return (
    <div className={`value ${tone}`}>
      {from > 0 && '…'}
      {text.slice(from, start)}
      {end > start && <mark>{text.slice(start, Math.min(end, to))}</mark>}
      {text.slice(end, to)}
      {to < text.length && '…'}
      {hidden > 0 && (
        <button type="button" className="plain" disabled={unfolded} onClick={() => setUnfolded(true)}>
          {counted(hidden, 'more character')}
        </button>
      )}
    </div>
  );
}

/** By field and into nested documents, as the server's diff goes. An array is one value. */
export function fieldsBetween(before: unknown, after: unknown, path: string[] = []): FieldChange[] {
  const whole = path.length === 0;
  if (!whole && JSON.stringify(before) === JSON.stringify(after)) return [];
  if (!whole && !(isDocument(before) && isDocument(after))) return [{ path, before, after }];
  const [from, to] = [new Map(displayedFields(before ?? {})), new Map(displayedFields(after ?? {}))];
  const names = [...new Set([...from.keys(), ...to.keys()])].filter((name) => !whole || name !== '_id');
  return names.flatMap((name) => fieldsBetween(from.get(name), to.get(name), [...path, name]));
}

export function FieldChanges({ fields }: { fields: FieldChange[] }) {
  const [limit, setLimit] = useState(FOLDED_FIELDS);
  return (
    <>
      {fields.slice(0, limit).map(({ path, before, after }, index) => (
        <div key={index} className="sides">
          <div className="path">{fieldPath(path) || 'whole document'}</div>
          <Value value={before} other={after} tone="bad" />
          <Value value={after} other={before} tone="good" />
        </div>
      ))}
      {fields.length > limit && (
        <button type="button" className="plain" disabled={limit === MAX_FIELDS} onClick={() => setLimit(MAX_FIELDS)}>
          {count(fields.length - limit)} more fields
        </button>
      )}
    </>
  );
}

export const SideNames = ({ names }: { names: [string, string, string] }) => (
  <div className="side-names">
    <div className="sides">
      {names.map((name, index) => (
        <div key={index}>{name}</div>
      ))}
    </div>
  </div>
);
