// An installation is one state directory's life on one deployment. Its document upstream is the barrier's marker, and
// also what gives away a state directory that is stale, doubled, or pointed at the wrong deployment.

import { randomBytes, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Document, Double, Timestamp } from 'mongodb';
import { INSTALLATIONS, META_DATABASE } from '../base/database-names.ts';
import { TildeError } from '../base/errors.ts';
import type { Journal } from '../history/journal/journal.ts';
import { highestLsn } from '../history/projects.ts';
import { operationTime } from './change-stream.ts';
import { findCheckpoint, readCheckpoint, saveCheckpoint } from './checkpoint.ts';
import type { Upstream } from './connection.ts';
import { MAJORITY } from './documents.ts';
import { Code, ignoring } from './errors.ts';
import { Shards } from './shards.ts';
import { deposed } from './tenure.ts';

export const HEARTBEAT_MS = 5000;
/** MongoDB stores the present in its place. */
const NOW = new Timestamp(0n);

export interface Marker {
  _id: string;
  /** Changes with each start, so that a server that has been replaced finds out. */
  boot: string;
  /** The host and the state directory, or null after a clean stop. */
  home: string | null;
  /** That of its server's lease. The first release had none. */
  epoch?: number;
  seq: number;
  /** The last marker that the journal had saved, and its highest LSN. */
  journaled: number;
  lsn: number;
  /** When it was written, by MongoDB's clock. The first release did not record it. */
  at?: Timestamp;
}

/** Where the journal keeps the id. */
export const INSTALLATION = 'installation';

export const newInstallationId = (): string => randomBytes(4).toString('hex');

/** The id that names this state directory's databases. */
export function installationId(journal: Journal): string {
  const id = journal.meta<string>(INSTALLATION) ?? newInstallationId();
  journal.setMeta(INSTALLATION, id);
  return id;
}

export const metaCollection = <Shape extends Document>({ client }: Upstream, name: string) =>
  client.db(META_DATABASE, { writeConcern: MAJORITY }).collection<Shape>(name);

/** Under `notablescan`, a filter needs an index. With one of these two, that of `_id` will do. */
export const ANY_ID = { _id: { $gte: '' } };
/** `0` sorts just above `/`. */
export const idsUnder = (owner: string) => ({ _id: { $gt: `${owner}/`, $lt: `${owner}0` } });

export const readMarker = (upstream: Upstream, id: string): Promise<Marker | null> =>
  metaCollection<Marker>(upstream, INSTALLATIONS).findOne({ _id: id });

export const readMarkers = (upstream: Upstream, ids: string[]): Promise<Marker[]> =>
  metaCollection<Marker>(upstream, INSTALLATIONS)
    .find({ _id: { $in: ids } })
    .toArray();

export const runningElsewhere = (home: string): TildeError =>
  new TildeError(
    'NOT_OWNER',
    `Another server, at ${home}, is running on this deployment with a copy of this state directory.`,
    'Stop that server first, or give this one its own --state-dir and other projects.',
  );

/** The first release takes no lease. This refuses while one of its servers, in another place, still writes the marker. */
export async function checkAlone(upstream: Upstream, marker: Marker, home: string): Promise<void> {
  if (marker.epoch !== undefined || marker.home === null || marker.home === home) return;
  for (let waited = 0; waited < HEARTBEAT_MS * 1.5; waited += 250) {
    await sleep(250);
    const now = await readMarker(upstream, marker._id);
    if (now?.home === null) return;
    if (now?.seq !== marker.seq) throw runningElsewhere(marker.home);
  }
}

/** Whether the deployment has lost writes that the journal saw. No failover does that, since capture reads a majority's. */
export const isRewound = (journal: Journal, marker: Marker): boolean => marker.seq < readCheckpoint(journal).seq;

/** Refuses a state directory that has not followed this deployment up to its last marker. */
export function checkCurrent(journal: Journal, upstream: Upstream, marker: Marker | null): void {
  const checkpoint = findCheckpoint(journal);
  if (!checkpoint) return;
  if (!marker) {
    throw new TildeError(
      'WRONG_DEPLOYMENT',
      `This state directory belongs to another deployment: ${upstream.shown} has no record of it.`,
      'Check --upstream, or choose another --state-dir. To move to a new deployment, `tilde restore` this directory into an empty one.',
    );
  }
  if (isRewound(journal, marker)) {
    throw new TildeError(
      'WRONG_DEPLOYMENT',
      `${upstream.shown} is older than this state directory, as after a restore of MongoDB itself.`,
      'Check --upstream. To go on from what it holds now and keep the history, `tilde restore` this directory into an empty one.',
    );
  }
  if (marker.journaled > checkpoint.seq) throw staleState('the deployment has been served from a later state of it');
}

export function staleState(why: string): TildeError {
  return new TildeError(
    'NOT_OWNER',
    `This state directory is stale: ${why}.`,
    'Use the current state directory. If that is lost, `tilde restore` a backup, or this directory, into an empty one.',
  );
}

export class Installation {
  readonly id: string;
  lastSeq: number;
  readonly #upstream: Upstream;
  readonly #journal: Journal;
  readonly #home: string;
  readonly #shards: Shards | undefined;
  readonly #boot = randomUUID();

  constructor(upstream: Upstream, journal: Journal, home: string, previous: Marker | null) {
    this.#upstream = upstream;
    this.#journal = journal;
    this.#home = home;
    this.id = installationId(journal);
    this.#shards = upstream.kind === 'sharded' ? new Shards(upstream, this.id) : undefined;
    this.lastSeq = Math.max(previous?.seq ?? 0, readCheckpoint(journal).seq);
  }

  #update(seq: number, filter: Document, home: string | null = this.#home, upsert = false): Document {
    const lsn = highestLsn(this.#journal);
    const journaled = readCheckpoint(this.#journal).seq;
    // In a cluster, the write waits until all of this is in the replica.
    // A replacement, since its event holds the whole document.
    const u = { boot: this.#boot, home, epoch: this.#upstream.epoch, seq: new Double(seq), journaled, lsn, at: NOW };
    return { update: INSTALLATIONS, updates: [{ q: { _id: this.id, ...filter }, u, upsert }], writeConcern: MAJORITY };
  }

  /**
   * Stops an earlier server's markers. With no checkpoint yet, capture starts here. Returns false if one has come since
   * `previous`, which a barrier of this server could mistake for its own.
   */
  async takeOver(): Promise<boolean> {
    const upstream = this.#upstream;
    const seq = ++this.lastSeq;
    const update = this.#update(seq, { seq: { $lt: seq } }, this.#home, true);
    const reply = await upstream.run(META_DATABASE, update).catch(ignoring(Code.duplicateKey));
    if (!reply) return false;
    if (!findCheckpoint(this.#journal))
      saveCheckpoint(this.#journal, { start: operationTime(reply), seq: this.lastSeq });
    // Releases differ in this within one major version, so ask.
    const probe = { update: INSTALLATIONS, updates: [{ q: { _id: '' }, u: {} }], bypassEmptyTsReplacement: true };
    upstream.keepsEmptyTimestamps = !!(await upstream
      .run(META_DATABASE, probe)
      .catch(ignoring(Code.unknownField, Code.notAllowedOnAtlas)));
    return true;
  }

  async writeMarker(seq: number, home: string | null = this.#home): Promise<void> {
    await this.#shards?.gatherClocks();
    this.lastSeq = seq;
    // A marker that was given up may still arrive, and must not take the place of a later one.
    const reply = await this.#upstream.run(
      META_DATABASE,
      this.#update(seq, { boot: this.#boot, seq: { $lte: seq } }, home),
    );
    if (reply.n === 0) throw deposed();
    await this.#shards?.movePast(operationTime(reply));
  }

  /** Lets a server in another place start without waiting for a heartbeat. */
  async leave(): Promise<void> {
    await this.writeMarker(this.lastSeq + 1, null);
  }
}
