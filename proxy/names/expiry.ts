// A copy that must not change by itself lacks its TTLs. Clients are shown the true ones, and may declare them again.
import { serializeFields } from '../../src/base/bson/raw.ts';
import { shownName } from '../../src/base/catalog/collection.ts';
import type { Request } from '../request.ts';
import type { Field, Message } from '../wire/message.ts';
import { checkNewName } from './guards.ts';

const EXPIRY = 'expireAfterSeconds';

function suspendedSeconds({ home }: Request, collection: string | undefined, index: string | null | undefined) {
  return home?.route?.suspended.find((item) => item.collection === collection && item.index === index)?.seconds;
}

function show(reply: Message, holder: Field | undefined, seconds: number | undefined): void {
  if (!holder || seconds === undefined || reply.get(holder, EXPIRY)) return;
  reply.append(holder, serializeFields({ [EXPIRY]: seconds }));
}

/** Takes a suspended TTL out of a definition, which then equals the one that the copy has. */
export function omitSuspended(request: Request, body: Field, holder: Field, index: string | null | undefined): void {
  const { message } = request;
  const expiry = message.get(holder, EXPIRY);
  const seconds = suspendedSeconds(request, message.text(message.first(body)), index);
  if (!expiry || seconds === undefined || message.number(expiry) !== seconds) return;
  message.remove(expiry);
  // If it was dropped just now, this makes it anew and the TTL counts. The route says so once capture has seen the drop.
  if (!request.transaction) request.flushFirst(request.home);
}

export function inspectCreateIndexes(request: Request, body: Field): void {
  checkNewName(request, request.home, request.message.first(body));
  request.index(request.home, request.message.first(body));
  if (!request.home?.route?.suspended.length) return;
  for (const index of request.message.all(body, ['indexes', '*'])) {
    omitSuspended(request, body, index, request.message.text(request.message.get(index, 'name')));
  }
}

export function inspectListIndexes(request: Request, body: Field): void {
  if (!request.home?.route?.suspended.length) return;
  const collection = request.message.text(request.message.first(body));
  request.batch = (reply, batch, current) => {
    for (const index of reply.children(batch)) {
      const name = reply.get(index, 'clustered') ? null : reply.text(reply.get(index, 'name'));
      show(reply, index, suspendedSeconds(current, collection, name));
    }
  };
}

export function inspectListCollections(request: Request): void {
  if (!request.home?.route?.suspended.length) return;
  request.batch = (reply, batch, current) => {
    for (const entry of reply.children(batch)) {
      const collection = shownName(reply.text(reply.get(entry, 'name')) ?? '');
      show(reply, reply.get(entry, 'options'), suspendedSeconds(current, collection, null));
    }
  };
}
