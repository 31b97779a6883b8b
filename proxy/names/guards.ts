// What a route forbids, besides writes.
import { Type } from '../../src/base/bson/raw.ts';
import { isTooLong, MAX_NAME_BYTES, whyTooLong } from '../../src/base/catalog/names.ts';
import { isReserved } from '../../src/base/database-names.ts';
import { quote } from '../../src/base/quote.ts';
import { mayUse } from '../access.ts';
import type { ClusterTime, Route } from '../contract.ts';
import { MAX_DEPTH, MAX_FRAME_BYTES } from '../limits.ts';
import { Refusal, unauthorized } from '../refusal.ts';
import type { Request } from '../request.ts';
import { type Binding, ownSince } from '../routes.ts';
import { type Field, type Message, paths } from '../wire/message.ts';

const READ_TIME = ['readConcern', 'atClusterTime'];
const READ_LEVEL = ['readConcern', 'level'];
const TOKENS = paths('resumeAfter._data', 'startAfter._data');

function timeOf({ bytes }: Message, field: Field | undefined): ClusterTime | undefined {
  if (field?.type !== Type.timestamp) return undefined;
  return { t: bytes.readUInt32LE(field.value + 4), i: bytes.readUInt32LE(field.value) };
}

const isBefore = (time: ClusterTime | undefined, since: ClusterTime): boolean =>
  time !== undefined && (time.t < since.t || (time.t === since.t && time.i < since.i));

/** A token is hex: 82, then the seconds and the increment. One of another form counts as the oldest. */
export function tokenTime(data: string | undefined): ClusterTime {
  const [, t = '0', i = '0'] = /^82([\da-f]{8})([\da-f]{8})/i.exec(data ?? '') ?? [];
  return { t: Number.parseInt(t, 16), i: Number.parseInt(i, 16) };
}

/** Whether a copy's event at this time is its branch's, and not a step of a checkout. */
export function isOwnEvent(
  { readOnly, since, pending, loaded }: Route,
  collection: string,
  time: ClusterTime | undefined,
) {
  const from = loaded.find((each) => each.collection === collection)?.at ?? since;
  return !readOnly && !pending.includes(collection) && !(from && isBefore(time, from));
}

export const readsSnapshot = (message: Message): boolean =>
  message.all(message.body, READ_TIME).length > 0 ||
  message.all(message.body, READ_LEVEL).some((level) => message.text(level) === 'snapshot');

export function checkReadTime({ message }: Request, { route, spelled }: Binding, body: Field): void {
  const since = ownSince(route);
  if (!since || !message.all(body, READ_TIME).some((field) => isBefore(timeOf(message, field), since))) return;
  const cause = `That read time is from before ${quote(spelled)} was checked out.`;
  throw new Refusal('SnapshotTooOld', `${cause} To read its past, put a time after the alias and a colon.`);
}

export function checkStreamStart({ message, home }: Request, stage: Field): void {
  const since = home?.route?.since;
  if (!since) return;
  const starts = [
    ...message.all(stage, ['startAtOperationTime']).map((field) => timeOf(message, field)),
    ...TOKENS.flatMap((path) => message.all(stage, path)).map((field) => tokenTime(message.text(field))),
  ];
  if (!starts.some((time) => isBefore(time, since))) return;
  const cause = `The stream would start before ${quote(home.spelled)} was checked out.`;
  throw new Refusal('ChangeStreamHistoryLost', `${cause} Open a new one, and see \`tilde log\` for earlier changes.`);
}

export function checkReadable({ message, home }: Request, collection: Field | undefined): void {
  const name = message.text(collection);
  const unreadable = home?.route?.unreadable.find((item) => item.collection === name);
  if (unreadable) throw new Refusal('CommandNotSupported', unreadable.reason);
}

export function checkDroppable({ client }: Request, binding: Binding | undefined): void {
  if (!binding?.route?.protected) return;
  // Anyone can name an adopted database by its plain name, and the advice below tells its project.
  if (!mayUse(client.identity(false), binding.route.alias, binding.route.database)) throw unauthorized(binding.spelled);
  const next = `Run \`tilde branch unprotect ${binding.route.alias}\` first.`;
  throw new Refusal('CommandNotSupported', `${quote(binding.spelled)} is protected, so it cannot be dropped. ${next}`);
}

/**
 * For a field that may create a collection. A name that fits in this copy may not fit in the next one, whose own name can
 * be longer, and the branch could then not be built again.
 */
export function checkNewName(
  { message }: Request,
  binding: Binding | undefined,
  field: Field | undefined,
  skip = 0,
): void {
  if (!field || field.end - field.value <= MAX_NAME_BYTES || !isReserved(binding?.route?.database ?? '')) return;
  const name = message.text(field)?.slice(skip) ?? '';
  if (isTooLong(name)) throw new Refusal('InvalidNamespace', `${whyTooLong(name)} Give it a shorter one.`);
}

export function checkDepth(depth: number): void {
  if (depth > MAX_DEPTH) throw new Refusal('Overflow', `The command is nested over ${MAX_DEPTH} deep. Flatten it.`);
}

/** MongoDB would close the connection without a word. */
export function checkLength({ editedLength }: Message): void {
  if (editedLength <= MAX_FRAME_BYTES) return;
  const cause = `With its names translated the message has ${editedLength} bytes, and MongoDB takes ${MAX_FRAME_BYTES}.`;
  throw new Refusal('BSONObjectTooLarge', `${cause} Send it in smaller batches.`);
}
