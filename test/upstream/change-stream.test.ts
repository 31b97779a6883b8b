import { Timestamp } from 'mongodb';
import { expect, test } from 'vitest';
import { operationTime } from '../../src/upstream/change-stream.ts';

test('a reply without a cluster time is an outage to wait for, not a crash', () => {
  expect(operationTime({ operationTime: new Timestamp(7n) })).toBe(7n);
  expect(() => operationTime({ ok: 1 })).toThrow(expect.objectContaining({ code: 'UPSTREAM_UNAVAILABLE' }));
});
