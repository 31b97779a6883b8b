// References, and the times, durations and sizes that go with them.
import assert from 'node:assert/strict';
import { MAX_ALIAS_BYTES, parseReference } from '../../../src/base/refs/reference.ts';
import { parseBytes, parseDurationMs, parseTimeMs } from '../../../src/base/refs/units.ts';
import { unlessRefused } from '../refusals.ts';

const NOW_MS = Date.UTC(2026, 11, 30);
const times = ['2026-12-30T10:00:00Z', '2026-02-28 23:59:59.999 +05:30', '1h 15m ago', 'now'];

export const seeds = [
  'shop',
  'shop~fix:1200',
  'shop~main:eval-v1',
  '7d',
  '1.5 GB',
  ...times,
  ...times.map((time) => `a~b:${time}`),
].map((text) => Buffer.from(text));

export function run(input) {
  const text = input.toString();
  for (const parse of [parseBytes, parseDurationMs]) {
    const amount = unlessRefused(['INVALID_ARGUMENT'], () => parse(text)) ?? 0;
    assert.ok(amount >= 0 && amount <= Number.MAX_SAFE_INTEGER, `${parse.name} gave ${amount}`);
  }
  const timeMs = unlessRefused(['INVALID_ARGUMENT'], () => parseTimeMs(text, NOW_MS)) ?? 0;
  assert.ok(new Date(timeMs).toJSON(), `${timeMs} is no time`);
  const reference = unlessRefused(['INVALID_REFERENCE'], () => parseReference(text, NOW_MS));
  if (!reference) return false;
  const { project, branch, at } = reference;
  const alias = `${project}~${branch}`;
  assert.ok(/^[\w-]+~[\w-]+$/.test(alias) && alias.length <= MAX_ALIAS_BYTES);
  const position = at.kind === 'time' ? new Date(at.timeMs).toISOString() : (at.lsn ?? at.name);
  assert.deepEqual(parseReference(position === undefined ? alias : `${alias}:${position}`, NOW_MS), reference);
  return true;
}
