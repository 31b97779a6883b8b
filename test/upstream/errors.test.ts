import { Long, ObjectId } from 'bson';
import { expect, test } from 'vitest';
import { diskFailure } from '../../src/history/store/file-store.ts';
import { Upstream } from '../../src/upstream/connection.ts';
import { explain } from '../../src/upstream/errors.ts';
import { sharedMongod } from '../support/mongod.ts';
import { startStandIn } from '../support/stand-in.ts';

test("a full disk is named where it may not be the state directory's", () => {
  const full = Object.assign(new Error('no space left on device'), { code: 'ENOSPC' });
  expect(explain(full)).toMatchObject({ code: 'DISK_FULL', message: expect.stringContaining('state directory') });
  expect(explain(diskFailure('/backups', full))).toMatchObject({
    code: 'DISK_FULL',
    message: expect.stringContaining('/backups'),
  });
});

test('the hint for a bad URI survives the redaction of passwords', () => {
  const hint = expect.stringContaining('mongodb://host:27017/, with any user:password@');
  expect(() => new Upstream('localhost')).toThrow(expect.objectContaining({ hint }));
});

test('a step-down that raw commands meet is an outage, and the driver gets over it', async () => {
  using relay = await startStandIn(sharedMongod().port);
  await using upstream = new Upstream(relay.uri);
  const several = () =>
    Promise.all([1, 2, 3].map(() => upstream.run('admin', { ping: 1 }, { raw: true }).catch(explain)));
  await several();
  const topologyVersion = { processId: new ObjectId(), counter: Long.ONE };
  relay.answer = ({ ping }) => ping && { ok: 0, code: 10_107, errmsg: 'not primary', topologyVersion };
  expect((await several()).map(({ code }) => code)).toEqual(Array(3).fill('UPSTREAM_UNAVAILABLE'));
  relay.answer = () => undefined;
  expect(await upstream.run('admin', { ping: 1 })).toMatchObject({ ok: 1 });
});

test('a clean-up that fails does not hide the failure before it', () => {
  const full = Object.assign(new Error('database or disk is full'), { code: 'SQLITE_FULL' });
  const twice = new SuppressedError(new Error('third'), new SuppressedError(new Error('second'), full));
  expect(explain(twice).code).toBe('DISK_FULL');
});
