import { expect, test } from 'vitest';
import { checkAliasLength, checkName, parseAlias, parseAt, parseReference } from '../../src/base/refs/reference.ts';
import { thrown } from '../bson/samples.ts';

const NOW_MS = Date.UTC(2026, 11, 30, 10);

test.each([
  ['shop', 'shop', 'main', { kind: 'head' }],
  ['\ufeff Shop~Fix_2\r\n', 'Shop', 'Fix_2', { kind: 'head' }],
  ['shop:1200', 'shop', 'main', { kind: 'lsn', lsn: 1200 }],
  ['shop~fix:0', 'shop', 'fix', { kind: 'lsn', lsn: 0 }],
  ['shop~main:Eval-v1', 'shop', 'main', { kind: 'pin', name: 'Eval-v1' }],
  ['shop~main:2026-12-30-release', 'shop', 'main', { kind: 'pin', name: '2026-12-30-release' }],
  ['shop~main:2026-12-30T10:00:00Z', 'shop', 'main', { kind: 'time', timeMs: NOW_MS }],
  ['shop:2026-12-30 12:00 +02:00', 'shop', 'main', { kind: 'time', timeMs: NOW_MS }],
  ['shop~fix:15m ago', 'shop', 'fix', { kind: 'time', timeMs: NOW_MS - 900_000 }],
])('reads %j', (text, project, branch, at) => {
  expect(parseReference(text, NOW_MS)).toEqual({ project, branch, at });
});

test.each([
  ['', 'project name is missing'],
  ['~fix', 'project name is missing'],
  ['shop~', 'branch name is missing'],
  ['shop~a~b', 'not a reference'],
  ['shop~feature/x', 'not a valid branch name'],
  ['shöp', 'not a valid project name'],
  ['shop:', 'not a position'],
  ['shop:1,200', 'not a position'],
  ['shop:-1', 'out of range'],
  ['shop:9007199254740993', 'out of range'],
  ['shop:2026-12-30', 'no time zone'],
  ['shop:2026-12-30T10:00:00', 'no time zone'],
  ['shop:2026-02-30T10:00:00Z', 'not a valid time'],
  ['shop:ages ago', 'not a duration'],
  [`shop~${'b'.repeat(59)}`, '64 bytes'],
])('refuses %j', (text, reason) => {
  expect(thrown(() => parseReference(text))).toMatchObject({
    code: 'INVALID_REFERENCE',
    message: expect.stringContaining(reason),
  });
});

test('a message repeats neither a password nor a control character', () => {
  const uri = `mongodb://ada:${'secret'.repeat(30)}@127.0.0.1/shop~main`;
  expect(thrown(() => parseReference(uri)).message).not.toContain('secret');
  expect(thrown(() => parseReference('a\x1b\x9b')).message).toContain(String.raw`"a\u001b\u009b"`);
});

test('an alias has no position', () => {
  expect(parseAlias('shop')).toEqual({ project: 'shop', branch: 'main' });
  expect(thrown(() => parseAlias('shop~fix:12'))).toMatchObject({
    code: 'READ_ONLY',
    hint: expect.stringContaining('shop~fix'),
  });
});

test.each(['12', '007', '-1', '2026-12-30', '2026-12-30T10', 'NOW'])('%s cannot name a pin', (name) => {
  expect(thrown(() => checkName('pin', name)).message).toContain('would read as');
  expect(checkName('branch', name)).toBe(name);
});

test.each(['15m', '1e3', '0x10', 'v1'])('%s names a pin, and reads back as one', (name) => {
  expect(parseAt(checkName('pin', ` ${name} `))).toEqual({ kind: 'pin', name });
});

test('an alias has at most 63 bytes, and a project leaves room for ~main', () => {
  expect(parseAlias('p'.repeat(58)).branch).toBe('main');
  expect(thrown(() => checkName('project', 'p'.repeat(59))).hint).toContain('58');
  expect(thrown(() => checkAliasLength('é'.repeat(32))).message).toContain('64 bytes');
});
