// Where replies hold physical names. Only these places are touched, so users' documents never are.
import { Type } from '../../src/base/bson/raw.ts';
import { shownName } from '../../src/base/catalog/collection.ts';
import { isReserved } from '../../src/base/database-names.ts';
import { MAX_DEPTH } from '../limits.ts';
import type { Request } from '../request.ts';
import { databaseOf } from '../routes.ts';
import { type Field, isList, type Message, type Path, paths } from '../wire/message.ts';
import { isOwnEvent, tokenTime } from './guards.ts';

/** Rewrites within one field of a reply: its body, or the array of a cursor's batch. */
export type Rewriter = (reply: Message, field: Field, request: Request) => void;

const HIDDEN = '(hidden)';

/** Translates a field that holds a database or a namespace. */
function showName(reply: Message, field: Field, request: Request): void {
  const name = reply.text(field);
  if (name === undefined) return;
  const database = databaseOf(name);
  const shown = request.shown(database) ?? HIDDEN;
  if (shown !== database) reply.setText(field, shown + name.slice(database.length));
}

const fieldsAt = (reply: Message, from: Field, where: Path[]): Field[] =>
  where.flatMap((path) => reply.all(from, path));

export function names(...dotted: string[]): Rewriter {
  const where = paths(...dotted);
  return (reply, from, request) => {
    for (const field of fieldsAt(reply, from, where)) showName(reply, field, request);
  };
}

/** For an array: drops the items whose `owner` is hidden, and translates that and the `others` in the rest. */
function items(owner: string, ...others: string[]): Rewriter {
  const path = owner.split('.');
  const rewrite = names(owner, ...others);
  return (reply, array, request) => {
    const visible = (item: Field) =>
      request.shown(databaseOf(reply.text(reply.get(item, ...path)) ?? '')) !== undefined;
    for (const item of reply.keep(array, visible)) rewrite(reply, item, request);
  };
}

export function within(dotted: string, ...rewriters: Rewriter[]): Rewriter {
  const path = dotted.split('.');
  return (reply, from, request) => {
    for (const field of reply.all(from, path)) for (const rewrite of rewriters) rewrite(reply, field, request);
  };
}

const COMMAND_NAMES = ['$db', 'pipeline.*.$out.db', 'pipeline.*.$merge.into.db', 'out.db', 'nsInfo.*.ns'];
const commandNames = (prefix: string) => COMMAND_NAMES.map((path) => `${prefix}.${path}`);

export const OPERATIONS = items(
  'ns',
  ...['command', 'originatingCommand', 'cursor.originatingCommand'].flatMap(commandNames),
  'command.renameCollection',
  'command.to',
);
export const CATALOG_ENTRIES = items('ns', 'db', 'md.ns', 'storageStats.timeseries.bucketsNs');
export const STATISTICS = names(
  ...['', 'raw.*.', 'shards.*.'].flatMap((prefix) => ['db', 'ns', 'timeseries.bucketsNs'].map((path) => prefix + path)),
);

const roles = items('db');
const privileges = items('resource.db');
const GRANTS = [
  names('_id', 'db'),
  within('roles', roles),
  within('inheritedRoles', roles),
  within('privileges', privileges),
  within('inheritedPrivileges', privileges),
];
export const USERS = within('users.*', ...GRANTS);
export const ROLES = within('roles.*', ...GRANTS);
export const LOGIN_STATUS = within(
  'authInfo',
  names('authenticatedUsers.*.db'),
  within('authenticatedUserRoles', roles),
  within('authenticatedUserPrivileges', privileges),
);

export const TOP = within('totals.*', (reply, entry, request) => {
  const namespace = reply.name(entry);
  const database = databaseOf(namespace);
  const shown = request.shown(database);
  if (shown === undefined) reply.remove(entry);
  else if (shown !== database) reply.rename(entry, shown + namespace.slice(database.length));
});

const eventNames = names('ns.db', 'to.db', 'operationDescription.to.db');

export const changeEvents: Rewriter = (reply, batch, request) => {
  const visible = (event: Field) => {
    const database = reply.text(reply.get(event, 'ns', 'db')) ?? '';
    if (!isReserved(database)) return request.shown(database) !== undefined;
    const route = request.context.routes.to(database);
    const collection = shownName(reply.text(reply.get(event, 'ns', 'coll')) ?? '');
    // A pipeline can remove `clusterTime`, but not the token.
    return !!route && isOwnEvent(route, collection, tokenTime(reply.text(reply.get(event, '_id', '_data'))));
  };
  for (const event of reply.keep(batch, visible)) eventNames(reply, event, request);
};

const PLAN_NAMES = new Set(['namespace', 'nss', 'foreignCollection']);
/** The parts of a plan that MongoDB wrote. The others repeat the user's filters and expressions. */
const PLAN_PARTS = new Set([
  'queryPlanner',
  'executionStats',
  'winningPlan',
  'rejectedPlans',
  'queryPlan',
  'allPlansExecution',
  'executionStages',
  'inputStage',
  'inputStages',
  'outerStage',
  'innerStage',
  'thenStage',
  'elseStage',
  'stages',
  '$cursor',
  '$geoNearCursor',
  '$unionWith',
  'pipeline',
  'shards',
  'splitPipeline',
  'shardsPart',
  'mergerPart',
]);
const stageNames = names('$out.db', '$merge.into.db');
const echoedCommand = names(...commandNames('command'));

function showPlan(reply: Message, part: Field, request: Request, depth: number): void {
  if (depth > MAX_DEPTH) return;
  stageNames(reply, part, request);
  const anyName = isList(part) || (depth > 0 && reply.is(part, 'shards'));
  for (const field of reply.children(part)) {
    const name = reply.name(field);
    if (anyName || PLAN_PARTS.has(name)) showPlan(reply, field, request, depth + 1);
    else if (PLAN_NAMES.has(name)) showName(reply, field, request);
  }
}

export const explanation: Rewriter = (reply, body, request) => {
  showPlan(reply, body, request, 0);
  echoedCommand(reply, body, request);
};

/** A duplicate-key message ends by quoting the user's values. */
const QUOTED_VALUES = ' dup key: ';
const MAYBE_RESERVED = /(?<![\w.~-])tilde_\w+/gi;
/** An adopted database may be called `index` or `key`, so a word counts only where it has to be a database. */
const DATABASE_POSITION = /(?<![^\s"'(])[^\s"'(.]+(?=\.\S| to execute)/g;

const errorText: Rewriter = (reply, field, request) => {
  const text = reply.text(field) ?? '';
  const cut = text.includes(QUOTED_VALUES) ? text.indexOf(QUOTED_VALUES) : text.length;
  const spelled = (word: string) => request.bindings.find(({ route }) => route?.database === word)?.spelled;
  const own = text
    .slice(0, cut)
    .replace(DATABASE_POSITION, (word) => spelled(word) ?? word)
    .replace(MAYBE_RESERVED, (word) => (isReserved(word) ? (spelled(word) ?? HIDDEN) : word));
  if (own !== text.slice(0, cut)) reply.setText(field, own + text.slice(cut));
};

export const itemErrors = within('*.errmsg', errorText);

/** What the proxy needs to know of a reply. */
export interface Outcome {
  code: number;
  /** The code of its write concern's error. */
  concernCode: number;
  /** A statement has failed, or the write concern. */
  failedInPart: boolean;
  /** Of a cursor that stays open. */
  cursor: { id: bigint; namespace: string } | undefined;
}

function rewriteCursor(reply: Message, cursor: Field, request: Request): Outcome['cursor'] {
  let id: bigint | undefined;
  let namespace: Field | undefined;
  for (let field = reply.first(cursor); field; field = reply.fieldAt(cursor, field.end)) {
    if (field.type === Type.array) {
      if (request.batch && reply.name(field).endsWith('Batch')) request.batch(reply, field, request);
    } else if (field.type === Type.string && reply.is(field, 'ns')) namespace = field;
    else if (field.type === Type.int64 && reply.is(field, 'id')) {
      const open = reply.bytes.readInt32LE(field.value) !== 0 || reply.bytes.readInt32LE(field.value + 4) !== 0;
      if (open) id = reply.bytes.readBigInt64LE(field.value);
    }
  }
  const { home } = request;
  if (namespace && home?.route) {
    const start = namespace.value + 4;
    const end = start + home.physicalBytes.length;
    const usual = reply.bytes[end] === 0x2e && reply.holds(start, home.physicalBytes);
    if (usual) reply.splice(namespace, start, end, home.spelledBytes);
    else showName(reply, namespace, request);
  }
  return id === undefined ? undefined : { id, namespace: reply.text(namespace) ?? '' };
}

const TOPOLOGY = paths(
  'topologyVersion',
  'writeConcernError.topologyVersion',
  'writeConcernError.errInfo.topologyVersion',
);

export function rewriteReply(reply: Message, request: Request): Outcome {
  const { body } = reply;
  const outcome: Outcome = { code: 0, concernCode: 0, failedInPart: false, cursor: undefined };
  for (let field = reply.first(body); field; field = reply.fieldAt(body, field.end)) {
    if (reply.is(field, 'cursor')) outcome.cursor = rewriteCursor(reply, field, request);
    else if (reply.is(field, 'code')) outcome.code = reply.number(field) ?? 0;
    else if (reply.is(field, 'errmsg')) errorText(reply, field, request);
    else if (reply.is(field, 'nErrors')) outcome.failedInPart ||= !!reply.number(field);
    else if (reply.is(field, 'writeErrors') || reply.is(field, 'raw')) {
      outcome.failedInPart = true;
      itemErrors(reply, field, request);
    } else if (reply.is(field, 'writeConcernError')) {
      outcome.failedInPart = true;
      outcome.concernCode = reply.number(reply.get(field, 'code')) ?? 0;
      for (const text of reply.all(field, ['errmsg'])) errorText(reply, text, request);
    }
  }
  // A driver that already knows this version of the member would ignore the error, and keep its dead connections.
  // One that chose its member needs none replaced, and would wait for a heartbeat without it.
  if (outcome.failedInPart && !request.client.seat)
    for (const field of fieldsAt(reply, body, TOPOLOGY)) reply.remove(field);
  request.reply?.(reply, body, request);
  return outcome;
}
