import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

/** A path that does not exist yet, removed when the test ends. */
export function storeDirectory() {
  const parent = mkdtempSync(join(tmpdir(), 'tilde-store-'));
  onTestFinished(() => rmSync(parent, { recursive: true }));
  return join(parent, 'cas');
}
