import { expect, test } from 'vitest';
import { diskFailure } from '../../src/history/store/file-store.ts';
import { Upstream } from '../../src/upstream/connection.ts';
import { explain } from '../../src/upstream/errors.ts';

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
