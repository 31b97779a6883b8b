import fs from 'node:fs';
import path from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { documentKey } from '../../src/base/bson/key.ts';
import { Journal } from '../../src/history/journal/journal.ts';
import { migrations } from '../../src/history/journal/schema.ts';
import { bson, IDS } from '../history/samples.ts';
import { temporaryDirectory } from '../support/temporary.ts';

const newFile = () => path.join(temporaryDirectory(), 'journal.db');

function open(file = ':memory:') {
  const journal = new Journal(file);
  onTestFinished(() => journal.close());
  return journal;
}

test('a newer format is refused, and left as it is', () => {
  const file = newFile();
  const journal = open(file);
  journal.db.pragma(`user_version = ${migrations.length + 1}`);
  journal.close();
  const before = fs.readFileSync(file);
  expect(() => new Journal(file)).toThrow(expect.objectContaining({ code: 'JOURNAL_TOO_NEW' }));
  expect(fs.readFileSync(file).equals(before)).toBe(true);
});

test.each([false, true])('a journal that fails to migrate is closed again (replicated: %s)', (replicated) => {
  const file = newFile();
  const journal = open(file);
  journal.db.pragma('user_version = 1');
  journal.close();
  expect(() => new Journal(file, { replicated })).toThrow('duplicate column');
  // The last connection takes the log's index with it.
  expect(fs.existsSync(`${file}-shm`)).toBe(false);
});

test('a reopened journal is durable, can shrink, and holds only what was committed', () => {
  const file = newFile();
  const first = open(file);
  first.setMeta('kept', { a: 1 });
  const fail = () => {
    first.setMeta('lost', true);
    throw new Error('midway');
  };
  expect(() => first.transaction(fail)).toThrow('midway');
  first.close();
  const second = open(file);
  expect([second.meta('kept'), second.meta('lost')]).toEqual([{ a: 1 }, undefined]);
  const setting = (name) => second.db.pragma(name, { simple: true });
  expect(['journal_mode', 'synchronous', 'auto_vacuum'].map(setting)).toEqual(['wal', 2, 2]);
});

test('keys of documents keep their bytes and their order as text', () => {
  const journal = open();
  const bytes = Array.from({ length: 256 }, (_, byte) => `a\0${String.fromCharCode(byte)}`);
  const keys = [...new Set([...bytes, ...IDS.map((_id) => documentKey(bson({ _id })))])].sort();
  for (const key of keys.toReversed()) journal.run('INSERT INTO manifest_chunks VALUES (1, ?, 1)', key);
  for (const [index, key] of keys.entries()) {
    const above = journal.column('SELECT lastKey FROM manifest_chunks WHERE lastKey >= ? ORDER BY lastKey', key);
    expect(above).toEqual(keys.slice(index));
  }
});

test('parameters keep their values, and quoted text is not taken for one', () => {
  const journal = open();
  const values = ['12 text', Buffer.of(0, 255), null, -1.5];
  expect(Object.values(journal.get('SELECT ? AS a, ? AS b, ? AS c, ? AS d', ...values))).toEqual(values);
  expect(journal.get(`SELECT 'who''s @home?' || @end AS "why?"`, { end: '!' })).toEqual({ 'why?': "who's @home?!" });
});

test('a write that returns a row fails if its commit does, as on a full disk', () => {
  const journal = open();
  journal.db.exec('CREATE TABLE late (project REFERENCES projects DEFERRABLE INITIALLY DEFERRED)');
  expect(() => journal.one('INSERT INTO late VALUES (1) RETURNING *')).toThrow('FOREIGN KEY');
});

test('work that outlives a stop is told so, whatever it asks of the journal', () => {
  const journal = open();
  const uses = [
    () => journal.meta('a'),
    () => journal.setMeta('a', 1),
    () => journal.transaction(() => {}),
    () => journal.withoutSync(() => {}),
    () => journal.vacuum(),
  ];
  for (const use of uses) use();
  journal.close();
  for (const use of uses) expect(use).toThrow(expect.objectContaining({ code: 'SERVER_UNREACHABLE' }));
});
