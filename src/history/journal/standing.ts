// How the journal's file stands to the replica, in a small file beside it.
import fs from 'node:fs';
import { TildeError } from '../../base/errors.ts';
import { syncFolderOf } from '../../base/state/files.ts';

/** One segment of the replica. A run is what one leader has shipped. */
export interface Point {
  run: string;
  seq: number;
}

export interface Standing {
  /**
   * Without its log, the file becomes any state from `through` on by applying the segments after `after`. With no span
   * it may hold commits that the replica lacks.
   */
  span?: { after: Point; through: Point } | undefined;
  /** Segments are being applied, so SQLite must not read the file. */
  torn?: boolean;
}

/** It is overwritten in place, which takes one sync, and a disk writes this much whole. */
const SECTOR_BYTES = 512;

const pathOf = (journal: string): string => `${journal}-replica`;

/** Shows a write by any other program. */
function stampOf(journal: string): string {
  const file = fs.statSync(journal, { bigint: true, throwIfNoEntry: false });
  return file ? `${file.ino} ${file.size} ${file.mtimeNs}` : '';
}

/** Undefined for a journal that is no cluster's. */
export function readStanding(journal: string): Standing | undefined {
  if (!fs.existsSync(pathOf(journal))) return undefined;
  const text = fs.readFileSync(pathOf(journal), 'utf8');
  if (!fs.existsSync(journal)) return {};
  try {
    const { stamp, ...standing } = JSON.parse(text) as Standing & { stamp: string };
    return standing.torn || stamp === stampOf(journal) ? standing : {};
  } catch {
    return {};
  }
}

/** Without `durable` a power cut may leave the record before. A sync holds up capture, so it is only made where needed. */
export function writeStanding(journal: string, standing: Standing, durable = true): void {
  const isNew = !fs.existsSync(pathOf(journal));
  const text = JSON.stringify({ ...standing, stamp: stampOf(journal) }).padEnd(SECTOR_BYTES);
  const file = fs.openSync(pathOf(journal), isNew ? 'w' : 'r+', 0o600);
  try {
    fs.writeFileSync(file, text);
    // A full sync would also wait for the file system's own journal, and so for other files.
    if (durable) fs.fdatasyncSync(file);
  } finally {
    fs.closeSync(file);
  }
  if (isNew) syncFolderOf(journal);
}

export const forgetStanding = (journal: string): void => fs.rmSync(pathOf(journal), { force: true });

export const hasLog = (journal: string): boolean =>
  (fs.statSync(`${journal}-wal`, { throwIfNoEntry: false })?.size ?? 0) > 0;

/** The segment with which the journal is exactly the replica, if there is one. */
export function exactPoint(journal: string): Point | undefined {
  const { span, torn } = readStanding(journal) ?? {};
  return span && !torn && span.after.seq === span.through.seq && !hasLog(journal) ? span.after : undefined;
}

export function refuseTorn(journal: string): void {
  if (!readStanding(journal)?.torn) return;
  throw new TildeError(
    'STARTUP_FAILED',
    `${journal} is a standby's journal, which was stopped while it took changes from the replica.`,
    'Start it with its --cluster and --store, so that it catches up, or use the state directory of the last leader.',
  );
}
