// A patch is `{_id, d}`, where `d` is an update as MongoDB's oplog holds it. It is stored, so its meaning cannot change.
//
//   in a document                             in an array, which begins with `a: true`
//   d: {name: false}    remove the field      l: n             its new length
//   u: {name: value}    replace it in place   u<index>: value  replace the element
//   i: {name: value}    put it at the end     s<index>: {...}  go inside it
//   b: {name: {o, d}}   end it with `d`, from offset `o`
//   s<name>: {...}      go inside it
//
// Where a document repeats a name, the first field of that name is meant, as it is by an update on a primary. A time
// series adds fields with `u` too.
import { hasCode } from '../errors.ts';
import type { Value } from './extended-json.ts';
import {
  BINARY_HEADER_BYTES,
  closingOffset,
  type Element,
  elementAt,
  elements,
  field,
  find,
  isNamed,
  malformed,
  Type,
  valueOf,
} from './raw.ts';

/** No document that MongoDB stores is larger, or deeper, or has more elements in its arrays. */
const MAX_BYTES = 17 * 2 ** 20;
const MAX_DEPTH = 256;
const MAX_ELEMENTS = 2_000_000;
/** Up to this many fields, comparing names costs less than indexing them. */
const FEW_FIELDS = 32;
/** A draft points into the patches that it has taken, so it lets go of them after this many bytes. */
const HELD_BYTES = 4 * 2 ** 20;

const [BINARY, DELETE, INSERT, INSIDE, LENGTH, UPDATE] = Buffer.from('bdislu');

/** A field in some buffer. Once a patch has gone inside it, `inner` stands for its value. */
interface Field extends Element {
  bytes: Buffer;
  inner: Fields | undefined;
  removed: boolean;
}

function fieldIn(bytes: Buffer, { type, start, value, end }: Element): Field {
  return { type, start, value, end, bytes, inner: undefined, removed: false };
}

const encoded = (bytes: Buffer): Field => fieldIn(bytes, elementAt(bytes, 0, bytes.length));
const nameOf = ({ bytes, start, value }: Field): string => bytes.toString('latin1', start + 1, value - 1);

function fits(condition: unknown): asserts condition {
  if (!condition) throw malformed('a patch does not fit its document');
}

/** The number that a name spells from `from` on, or -1. */
function indexIn(bytes: Buffer, from: number, { value }: Element): number {
  const digits = value - 1 - from;
  if (digits < 1 || digits > 7 || (digits > 1 && bytes[from] === 0x30)) return -1;
  let index = 0;
  for (let at = from; at < value - 1; at++) {
    const digit = bytes[at]! - 0x30;
    if (digit < 0 || digit > 9) return -1;
    index = index * 10 + digit;
  }
  return index;
}

const numbered = (index: number, bytes: Buffer, { type, value, end }: Element): Field =>
  encoded(field(type, String(index), bytes.subarray(value, end)));

/** An open document or array. */
class Fields {
  readonly all: Field[] = [];
  #byName: Map<string, Field[]> | undefined;

  constructor(bytes: Buffer, at: number, isArray: boolean) {
    const limit = closingOffset(bytes, at);
    for (let start = at + 4; start < limit; ) {
      const element = elementAt(bytes, start, limit);
      const misnumbered = isArray && indexIn(bytes, start + 1, element) !== this.all.length;
      this.all.push(misnumbered ? numbered(this.all.length, bytes, element) : fieldIn(bytes, element));
      start = element.end;
    }
  }

  /** The first field with the name that lies between two offsets. */
  named(bytes: Buffer, from: number, to: number): Field | undefined {
    if (this.all.length > FEW_FIELDS) {
      this.#byName ??= Map.groupBy(this.all, nameOf);
      const namesakes = this.#byName.get(bytes.toString('latin1', from, to));
      while (namesakes?.[0]?.removed) namesakes.shift();
      return namesakes?.[0];
    }
    return this.all.find((each) => {
      if (each.removed || each.value - each.start - 2 !== to - from) return false;
      for (let at = from; at < to; at++) if (bytes[at] !== each.bytes[each.start + 1 + at - from]) return false;
      return true;
    });
  }

  append(added: Field): void {
    this.all.push(added);
    if (!this.#byName) return;
    const namesakes = this.#byName.get(nameOf(added));
    if (namesakes) namesakes.push(added);
    else this.#byName.set(nameOf(added), [added]);
  }

  size(): number {
    let size = 5;
    for (const { start, value, end, inner, removed } of this.all)
      if (!removed) size += inner ? value - start + inner.size() : end - start;
    return size;
  }

  /** Returns where it has ended. Neighbours that are still as they were are copied in one piece. */
  write(out: Buffer, at: number): number {
    let next = at + 4;
    for (let index = 0; index < this.all.length; index++) {
      let last = this.all[index]!;
      if (last.removed) continue;
      const { bytes, start } = last;
      for (let after = this.all[index + 1]; !last.inner && after; after = this.all[++index + 1]) {
        if (after.removed || after.bytes !== bytes || after.start !== last.end) break;
        last = after;
      }
      next += bytes.copy(out, next, start, last.inner ? last.value : last.end);
      if (last.inner) next = last.inner.write(out, next);
    }
    out[next++] = 0;
    out.writeInt32LE(next - at, at);
    return next;
  }
}

function isArrayDiff(patch: Buffer, at: number): boolean {
  return patch[at + 4] === Type.boolean && patch[at + 5] === 0x61 && patch[at + 6] === 0 && patch[at + 7] === 1;
}

/** The offset and the bytes of an entry under `b`. */
function spliceOf(patch: Buffer, { type, value }: Element): { offset: number; data: Buffer } {
  const [offset, data, more] = type === Type.document ? elements(patch, value) : [];
  fits(offset?.type === Type.int32 && isNamed(patch, offset, 'o') && patch.readInt32LE(offset.value) >= 0);
  fits(data?.type === Type.binary && isNamed(patch, data, 'd') && !more);
  return { offset: patch.readInt32LE(offset.value), data: patch.subarray(data.value + BINARY_HEADER_BYTES, data.end) };
}

function spliced({ bytes, type, start, value, end }: Field, { offset, data }: ReturnType<typeof spliceOf>): Field {
  const kept = value + BINARY_HEADER_BYTES + offset;
  fits(type === Type.binary && kept <= end);
  const result = Buffer.concat([bytes.subarray(start, kept), data]);
  result.writeInt32LE(offset + data.length, value - start);
  return encoded(result);
}

/** One pass over a patch. With no fields to change, it only checks that every part is of a known form. */
class Pass {
  readonly #patch: Buffer;
  #padding = 0;

  constructor(patch: Buffer) {
    this.#patch = patch;
  }

  document(fields: Fields | undefined, at: number, depth: number): void {
    const patch = this.#patch;
    for (const section of elements(patch, at)) {
      const kind = patch[section.start + 1];
      fits(section.type === Type.document);
      if (kind === INSIDE) {
        const target = fields?.named(patch, section.start + 2, section.value - 1);
        fits(target || !fields);
        this.#inside(target, section, depth);
        continue;
      }
      fits(section.value - section.start === 3 && [UPDATE, INSERT, DELETE, BINARY].includes(kind));
      for (const item of elements(patch, section.value)) {
        const splice = kind === BINARY ? spliceOf(patch, item) : undefined;
        if (!fields) continue;
        const target = fields.named(patch, item.start + 1, item.value - 1);
        // A pipeline can move or omit `_id`. The oplog says so, but MongoDB stores it first all the same.
        const stays = depth === 0 && isNamed(patch, item, '_id');
        fits(target || kind === INSERT || kind === UPDATE);
        if (target && splice) Object.assign(target, spliced(target, splice));
        else if (target && (kind === UPDATE || (stays && kind === INSERT))) Object.assign(target, fieldIn(patch, item));
        else if (!stays) {
          if (target) target.removed = true;
          if (kind !== DELETE) fields.append(fieldIn(patch, item));
        }
      }
    }
  }

  #inside(target: Field | undefined, { type, value }: Element, depth: number): void {
    const isArray = isArrayDiff(this.#patch, value);
    fits(type === Type.document && depth < MAX_DEPTH);
    if (target) {
      fits(target.type === (isArray ? Type.array : Type.document));
      target.inner ??= new Fields(target.bytes, target.value, isArray);
    }
    if (isArray) this.#array(target?.inner?.all, value, depth + 1);
    else this.document(target?.inner, value, depth + 1);
  }

  #array(items: Field[] | undefined, at: number, depth: number): void {
    const patch = this.#patch;
    for (const [place, item] of elements(patch, at).slice(1).entries()) {
      const kind = patch[item.start + 1];
      if (kind === LENGTH) {
        fits(place === 0 && item.type === Type.int32 && isNamed(patch, item, 'l'));
        const length = patch.readInt32LE(item.value);
        fits(length >= 0);
        if (items) this.#pad(items, length).length = length;
        continue;
      }
      const index = indexIn(patch, item.start + 2, item);
      fits(index >= 0 && (kind === UPDATE || (kind === INSIDE && (!items || items[index]))));
      if (kind === INSIDE) this.#inside(items?.[index], item, depth);
      else if (items) this.#pad(items, index)[index] = numbered(index, patch, item);
    }
  }

  /** Elements that an update skips become null. */
  #pad(items: Field[], length: number): Field[] {
    if (length <= items.length) return items;
    this.#padding += length - items.length;
    fits(this.#padding <= MAX_ELEMENTS);
    const nulls = Buffer.allocUnsafe((length - items.length) * (String(length).length + 2));
    for (let start = 0; items.length < length; ) {
      const end = start + nulls.write(`\n${items.length}\0`, start, 'latin1');
      items.push(fieldIn(nulls, { type: Type.null, start, value: end, end }));
      start = end;
    }
    return items;
  }
}

function succeeds(patch: Buffer, open: () => Fields | undefined): boolean {
  try {
    const diff = find(patch, 'd');
    fits(diff?.type === Type.document);
    new Pass(patch).document(open(), diff.value, 0);
    return true;
  } catch (error) {
    if (hasCode(error, 'INVALID_DOCUMENT')) return false;
    throw error;
  }
}

/** From an event's `documentKey` and `rawUpdateDescription`. Undefined if any part of that is unknown. */
export function patchOf(documentKey: Buffer, update: Buffer): Buffer | undefined {
  const id = find(documentKey, '_id');
  const [version, diff, more] = elements(update);
  if (!id || more || version?.type !== Type.int32 || diff?.type !== Type.document) return undefined;
  if (!isNamed(update, version, '$v') || update[version.value] !== 2 || !isNamed(update, diff, 'diff'))
    return undefined;
  const patch = Buffer.allocUnsafe(id.end - id.start + diff.end - diff.value + 8);
  let at = patch.writeInt32LE(patch.length);
  at += documentKey.copy(patch, at, id.start, id.end);
  at += patch.write('\x03d\0', at, 'latin1');
  patch[at + update.copy(patch, at, diff.value, diff.end)] = 0;
  return succeeds(patch, () => undefined) ? patch : undefined;
}

/** A field that a patch touches, by its names as latin1. With a `value` it is set, perhaps to what it was. */
export interface Edit {
  path: string[];
  value?: Value;
}

/** What a patch does, down to the first array on each path. */
export function editsOf(patch: Buffer): Edit[] {
  const edits: Edit[] = [];
  const visit = (at: number, parents: string[]) => {
    for (const section of elements(patch, at)) {
      const kind = patch[section.start + 1];
      if (kind === INSIDE) {
        const path = [...parents, patch.toString('latin1', section.start + 2, section.value - 1)];
        if (isArrayDiff(patch, section.value)) edits.push({ path });
        else visit(section.value, path);
        continue;
      }
      for (const item of elements(patch, section.value)) {
        if (parents.length === 0 && isNamed(patch, item, '_id')) continue;
        const path = [...parents, patch.toString('latin1', item.start + 1, item.value - 1)];
        const sets = kind === UPDATE || kind === INSERT;
        edits.push(sets ? { path, value: { type: item.type, value: valueOf(patch, item) } } : { path });
      }
    }
  };
  const diff = find(patch, 'd');
  if (diff) visit(diff.value, []);
  return edits;
}

/** A document that takes patches, each at the cost of its own size. It changes none of the buffers that it is given. */
export class Draft {
  #image: Buffer | undefined;
  #fields: Fields | undefined;
  #heldBytes = 0;

  /** No patch fits a document that is missing. */
  constructor(image: Buffer | undefined) {
    this.#image = image;
  }

  /** Returns false if it does not fit. The document is unknown from then on. */
  apply(patch: Buffer): boolean {
    if (this.#heldBytes > HELD_BYTES) this.image();
    const image = this.#image;
    this.#heldBytes += patch.length;
    if (image && succeeds(patch, () => (this.#fields ??= new Fields(image, 0, false)))) return true;
    this.#image = this.#fields = undefined;
    return false;
  }

  /** One field, by its names as latin1, at the cost of its own size. */
  valueAt(path: readonly string[]): Value | undefined {
    let fields = this.#image && (this.#fields ??= new Fields(this.#image, 0, false));
    let found: Field | undefined;
    for (const name of path) {
      if (found?.type === Type.document) fields = found.inner ??= new Fields(found.bytes, found.value, false);
      else if (found) return undefined;
      found = fields?.named(Buffer.from(name, 'latin1'), 0, name.length);
      if (!found) return undefined;
    }
    if (!found?.inner) return found && { type: found.type, value: valueOf(found.bytes, found) };
    const value = Buffer.allocUnsafe(found.inner.size());
    found.inner.write(value, 0);
    return { type: found.type, value };
  }

  image(): Buffer | undefined {
    if (this.#fields) {
      const size = this.#fields.size();
      this.#image = size <= MAX_BYTES ? Buffer.allocUnsafe(size) : undefined;
      if (this.#image) this.#fields.write(this.#image, 0);
      this.#fields = undefined;
    }
    this.#heldBytes = 0;
    return this.#image;
  }
}
