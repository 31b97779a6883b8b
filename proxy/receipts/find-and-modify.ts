// A `findAndModify` that changes nothing has the same reply as one that does, with another write's time. So it counts
// only where its update and the document that it returns prove a change.

import { valueHash } from '../../src/base/authors/receipts.ts';
import { type Element, elements, find, isNamed, nameOf, Type } from '../../src/base/bson/raw.ts';
import type { Message } from '../wire/message.ts';
import { startsWithOperator } from './shape.ts';

/** Asked of the document in the reply. */
type Proof = (reply: Message, document: Element) => boolean;

/** Null where the path is certainly missing, and undefined where it leads through anything but documents. */
function valueAt(bytes: Buffer, document: Element, path: string): Element | null | undefined {
  let found: Element | undefined = document;
  for (const name of path.split('.')) {
    if (found.type !== Type.document) return undefined;
    found = elements(bytes, found.value).find((field) => nameOf(bytes, field) === name);
    if (!found) return null;
  }
  return found;
}

/** A few fields are enough to find a change. */
const FIELDS_TRIED = 16;

export function proofsOfChange(message: Message, update: Element): Proof[] {
  const { bytes, body } = message;
  if (!startsWithOperator(bytes, update)) return [];
  const projection = find(bytes, 'fields', body.value);
  const isWhole = !projection || projection.end - projection.value <= 5;
  const isOld = message.number(find(bytes, 'new', body.value) ?? update) !== 1;
  const proofOf = (operator: Element, field: Element): Proof | [] => {
    const path = nameOf(bytes, field);
    const is = (name: string) => isNamed(bytes, operator, name);
    // A path into an array may match no element.
    if (path.includes('$')) return [];
    if (is('$currentDate') || (is('$push') && !startsWithOperator(bytes, field))) return () => true;
    const step = is('$inc') && message.number(field);
    if (step) {
      return (reply, document) => {
        const found = valueAt(reply.bytes, document, path);
        const number = found && reply.number(found);
        if (typeof number !== 'number') return found === null && isWhole;
        return Number.isFinite(number) && number + step !== number && number - step !== number;
      };
    }
    if (!isOld || !isWhole || !(is('$set') || is('$unset'))) return [];
    const wanted = is('$set') ? valueHash(bytes, field) : null;
    return (reply, document) => {
      const found = valueAt(reply.bytes, document, path);
      return found !== undefined && (found && valueHash(reply.bytes, found)) !== wanted;
    };
  };
  return elements(bytes, update.value).flatMap((operator) =>
    (operator.type === Type.document ? elements(bytes, operator.value).slice(0, FIELDS_TRIED) : []).flatMap((field) =>
      proofOf(operator, field),
    ),
  );
}
