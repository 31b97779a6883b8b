// What the migration from format 1 does to projects' origins, and to the operation journal.
import fs from 'node:fs';
import path from 'node:path';
import Database from 'better-sqlite3';
import { expect, onTestFinished, test } from 'vitest';
import { Journal } from '../../src/history/journal/journal.ts';
import { migrations } from '../../src/history/journal/schema.ts';
import { temporaryDirectory } from '../support/temporary.ts';

function migrated(sql) {
  const directory = temporaryDirectory();
  const db = new Database(path.join(directory, 'journal.db'));
  db.exec(`PRAGMA auto_vacuum = INCREMENTAL; ${migrations[0]}; PRAGMA user_version = 1; ${sql}`).close();
  const journal = new Journal(db.name);
  onTestFinished(() => journal.close());
  const files = fs.readdirSync(directory).map((name) => fs.readFileSync(path.join(directory, name), 'latin1'));
  return { journal, text: files.join('') };
}

test('an adopted or imported project gets its origin, whether or not GC has taken its entry', () => {
  const { journal } = migrated(`
    INSERT INTO projects (id, name, stage, adopted, retentionMs, createdAt) VALUES (1, 'empty', 'ready', NULL, 0, 5),
      (2, 'imported', 'ready', NULL, 0, 5), (3, 'busy', 'ready', 'a', 0, 5), (4, 'old', 'ready', 'b', 0, 5),
      (5, 'old-import', 'ready', NULL, 0, 5);
    INSERT INTO branches (id, project, name, base, head, tip, actor, createdAt)
      SELECT id, id, 'main', 0, 20, 20, 'main', iif(id IN (1, 4), 5, 6) FROM projects;
    INSERT INTO marks (branch, lsn, op, time, txn, actor) VALUES
      (2, 3, 'import', 6, 1, ''), (3, 3, 'adopt', 6, 1, ''), (3, 9, 'adopt', 7, 0, '')`);
  expect(journal.column('SELECT origin FROM projects ORDER BY id')).toEqual([0, 3, 8, 1, 1]);
});

test('operations and events lose their documents, and keep the rest', () => {
  const input = '{"alias":"shop","put":[{"_id":"secret"}],"delete":["secret"]}';
  const { journal, text } = migrated(`
    INSERT INTO operations (name, caller, input, startedAt, outcome, result) VALUES
      ('write', '', '${input}', 0, 'failed', '{"code":"INVALID_DOCUMENT","message":"secret","hint":"secret"}'),
      ('merge.resolve', '', '{"plan":3,"set":[{"value":"secret"}]}', 0, 'failed', '{"code":"NOT_FOUND","message":"m"}'),
      ('merge.preview', '', '{}', 0, 'succeeded', '{"plan":3,"items":[{"id":"secret"}],"collections":["secret"]}'),
      ('undo', '', '{}', 0, 'succeeded', '{"reasons":[{"id":"secret"}]}'),
      ('op.pin', '', '{"id":1}', 0, 'succeeded', '{"input":${input}}'),
      ('gc', '', '{}', 0, 'running', NULL);
    INSERT INTO events (time, type, detail) VALUES (0, 'operation.started', '{"name":"write","input":${input}}');
    INSERT INTO meta VALUES ('deleted', 'secret'); DELETE FROM meta`);
  expect(text.includes('secret')).toBe(false);
  const kept = `SELECT input ->> 'alias' AS alias, result ->> 'code' AS code, result ->> 'message' AS message FROM operations`;
  expect(journal.all(kept).slice(0, 2)).toMatchObject([{ alias: 'shop', code: 'INVALID_DOCUMENT' }, { message: 'm' }]);
  expect(journal.column("SELECT detail ->> '$.input.alias' FROM events")).toEqual(['shop']);
});
