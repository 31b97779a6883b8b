import { Long, serialize } from 'bson';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Client } from '../../proxy/client.ts';
import { rewriteReply } from '../../proxy/names/replies.ts';
import { Refusal, Wait } from '../../proxy/refusal.ts';
import { Request } from '../../proxy/request.ts';
import { RouteIndex } from '../../proxy/routes.ts';
import { ProtocolError } from '../../proxy/wire/framer.ts';
import { messageIn } from '../../proxy/wire/message.ts';
import { documentOf } from '../../src/base/bson/raw.ts';
import { hasCode } from '../../src/base/errors.ts';
import { command, routeTo, sequence } from './support.ts';

const COPY = 'tilde_0123abcd_7';
const seeded = { seed: 7, numRuns: 100 };

function inspected(bytes, alias, database = COPY) {
  const routes = new RouteIndex([], { version: 0, set: [routeTo(alias.toLowerCase(), database)], removed: [] });
  const host = { resolve: async () => {} };
  const context = { routes, host, resolving: new Map(), options: { mapped: [], upstream: { authenticated: false } } };
  const client = new Client(context);
  client.flushed = true;
  const request = new Request(messageIn(bytes), context, client);
  request.inspect();
  return request;
}

/** A document from entries, which may repeat a name. */
const repeating = (...entries) => documentOf(entries.map((entry) => serialize(entry).subarray(4, -1)));

const aliases = fc.stringMatching(/^[a-zA-Z]{1,20}~[a-zA-Z0-9_-]{1,30}(:[0-9]{1,6})?$/);

/** Users' data that looks as much like a name as it can. */
function decoys(alias) {
  const key = fc.constantFrom('$db', 'db', 'ns', 'to', 'errmsg', 'cursor', 'namespace', '$out', 'nsInfo');
  const text = fc.constantFrom(alias, `${alias}.c`, COPY, `${COPY}.c`, 'é');
  return fc.dictionary(key, fc.oneof(text, fc.integer(), fc.dictionary(key, text), fc.array(text)));
}
const cases = aliases.chain((alias) => fc.tuple(fc.constant(alias), decoys(alias)));

const onAdmin = (body, sections = []) => command({ ...body, $db: 'admin' }, { sections });
const aggregate = (...pipeline) => ({ aggregate: 'c', pipeline });

// Each builds the same request for any database name, so the expected bytes come from the encoder.
const requests = {
  find: (db, data) => command({ find: 'c', filter: data, $db: db }),
  'insert in the body': (db, data) => command({ insert: 'c', $db: db, documents: [data] }),
  'insert in a section': (db, data) => command({ insert: 'c', $db: db }, { sections: [sequence('documents', [data])] }),
  renameCollection: (db) => onAdmin({ renameCollection: `${db}.a.b`, to: `${db}.c` }),
  'a repeated field': (db) =>
    command(repeating({ renameCollection: 'a.b' }, { to: 'a.c' }, { to: `${db}.c` }, { $db: 'admin' })),
  'bulkWrite in the body': (db, data) =>
    onAdmin({ bulkWrite: 1, ops: [data], nsInfo: [{ ns: 'a.b' }, { ns: `${db}.c` }] }),
  'bulkWrite in sections': (db, data) =>
    onAdmin({ bulkWrite: 1 }, [sequence('nsInfo', [{ ns: `${db}.a` }, { ns: `${db}.b` }]), sequence('ops', [data])]),
  $out: (db, data) => onAdmin(aggregate({ $match: data }, { $out: { db, coll: 'a~b' } })),
  $merge: (db, data) => command({ ...aggregate({ $set: data }, { $merge: { into: { db, coll: 'c' } } }), $db: db }),
  $lookup: (db) =>
    onAdmin(aggregate({ $facet: { a: [{ $lookup: { pipeline: [{ $unionWith: { db, coll: 'c' } }] } }] } })),
  explain: (db, data) => command({ explain: aggregate({ $match: data }, { $out: { db, coll: 'c' } }), $db: db }),
  mapReduce: (db, data) => command({ mapReduce: 'c', query: data, out: { merge: 'c', db }, $db: db }),
  dataSize: (db) => onAdmin({ dataSize: `${db}.c` }),
  'a command that is not known': (db) => onAdmin({ movePrimary: db, to: 'shard' }),
  applyOps: (db, data) => {
    const rename = { op: 'c', ns: `${db}.$cmd`, o: { renameCollection: `${db}.a`, to: `${db}.b` } };
    return onAdmin({
      applyOps: [
        { op: 'i', ns: `${db}.c`, o: data },
        { op: 'c', ns: 'admin.$cmd', o: { applyOps: [rename] } },
      ],
    });
  },
  currentOp: (db) => onAdmin({ currentOp: 1, $or: [{ ns: `${db}.c` }, { ns: { $in: [`${db}.d`] } }] }),
  $changeStream: (db, data) =>
    onAdmin(aggregate({ $changeStream: {} }, { $match: { 'ns.db': db, fullDocument: data } })),
  usersInfo: (db) => onAdmin({ usersInfo: [{ user: 'u', db }] }),
};

test.each(Object.keys(requests))('a request is changed in its names alone: %s', async (kind) => {
  const property = fc.property(cases, ([alias, data]) => {
    expect(inspected(requests[kind](alias, data), alias).message.toBuffer()).toEqual(requests[kind](COPY, data));
  });
  await fc.assert(property, seeded);
});

const cursor = (db, firstBatch) => ({ cursor: { firstBatch, id: Long.ZERO, ns: `${db}.c` }, ok: 1 });
const duplicate = (db) => `E11000 duplicate key error collection: ${db}.c index: a_1 dup key: { a: "${COPY}.c" }`;

const replies = {
  find: [{ find: 'c' }, (db, data) => cursor(db, [data])],
  findAndModify: [{ findAndModify: 'c' }, (_, data) => ({ value: data, ok: 1 })],
  insert: [{ insert: 'c' }, (db, data) => ({ writeErrors: [{ errmsg: duplicate(db), keyValue: data }], ok: 1 })],
  refusal: [{ find: 'c' }, (db) => ({ ok: 0, errmsg: `not authorized on ${db} to execute command { $db: "${db}" }` })],
  events: [
    aggregate({ $changeStream: {} }),
    (db, data) => cursor(db, [{ ns: { db }, to: { db }, fullDocument: data }]),
  ],
  explain: [
    { explain: { find: 'c' } },
    (db, data) => ({
      stages: [{ $cursor: { queryPlanner: { namespace: `${db}.c`, parsedQuery: data } } }, { $out: { db } }],
      command: { filter: data, $db: db },
    }),
  ],
};

test.each(Object.keys(replies))('a reply is changed in its names alone: %s', async (kind) => {
  const [body, replyOn] = replies[kind];
  const property = fc.property(cases, ([alias, data]) => {
    const reply = messageIn(command(replyOn(COPY, data)));
    rewriteReply(reply, inspected(command({ ...body, $db: alias }), alias));
    expect(reply.toBuffer()).toEqual(command(replyOn(alias, data)));
  });
  await fc.assert(property, seeded);
});

test("an adopted database's name is replaced only where it is a name", () => {
  const reply = messageIn(command({ errmsg: duplicate('key') }));
  rewriteReply(reply, inspected(command({ insert: 'c', $db: 'a~b' }), 'a~b', 'key'));
  expect(reply.toBuffer()).toEqual(command({ errmsg: duplicate('a~b') }));
});

test('hidden events leave a batch that is numbered from zero', () => {
  const events = (...databases) =>
    command(
      cursor(
        'admin',
        databases.map((db) => ({ ns: { db } })),
      ),
    );
  const reply = messageIn(events('tilde_meta', ...Array(11).fill(COPY), 'tilde_0123abcd_8', 'plain'));
  rewriteReply(reply, inspected(onAdmin(aggregate({ $changeStream: {} })), 'a~b'));
  expect(reply.toBuffer()).toEqual(events(...Array(11).fill('a~b'), 'plain'));
});

test('a damaged request is forwarded as a frame of the right length, or refused cleanly', async () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
  const property = fc.property(fc.constantFrom(...Object.values(requests)), damage, (build, flips) => {
    const bytes = build('a~b', { a: 1 });
    for (const [at, value] of flips) bytes[16 + (at % (bytes.length - 16))] = value;
    try {
      const forwarded = inspected(bytes, 'a~b').message.toBuffer();
      return forwarded.readInt32LE(0) === forwarded.length;
    } catch (error) {
      return [ProtocolError, Refusal, Wait].some((kind) => error instanceof kind) || hasCode(error, 'INVALID_DOCUMENT');
    }
  });
  await fc.assert(property, { ...seeded, numRuns: 5000 });
});

test('a field that two rules would rewrite is never written with a wrong length', () => {
  const { message } = inspected(onAdmin({ explain: { $db: 'a~b' } }), 'a~b');
  expect(() => message.toBuffer()).toThrow(ProtocolError);
});
