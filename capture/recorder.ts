import { patchOf } from '../src/base/bson/patch.ts';
import { idDocument } from '../src/base/bson/raw.ts';
import { type Catalog, isCapped } from '../src/base/catalog/collection.ts';
import { completeChange } from '../src/changes/record.ts';
import { branchById } from '../src/history/branches.ts';
import { changeOn } from '../src/history/changes.ts';
import { State } from '../src/history/documents/state.ts';
import { openGap } from '../src/history/gaps.ts';
import type { History } from '../src/history/history.ts';
import { followingOn } from '../src/history/sources.ts';
import { GATED } from '../src/history/staged.ts';
import { type BranchWriter, originOf } from '../src/history/writer.ts';
import { type ChangeEvent, isDocumentEvent } from '../src/upstream/change-stream.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import type { Ledgers } from './authors/ledgers.ts';
import { applyCatalogEvent, type CatalogScope, type Needs } from './catalog-events.ts';
import { LOST } from './packed-events.ts';
import type { Stage } from './stage.ts';

export interface RecorderParts {
  history: History;
  upstream: Upstream;
  /** Absent where no author can be known, as for a source. */
  ledgers?: Ledgers;
  sift?: CatalogScope['sift'];
}

/** Turns events into one branch's entries. What it remembers can be read again from the journal. */
export class Recorder {
  readonly branch: number;
  /** The cluster time of a transaction that may have more events to come. */
  openAt: bigint | undefined;
  readonly #parts: RecorderParts;
  #catalog: Catalog = new Map();
  /** The tip at which the catalog is known. Others append to the branch too. */
  #tip = -1;
  #session: string | undefined;
  #owner: string | undefined;
  #txnNumber: bigint | undefined;
  /** Whether the transaction is one of Tilde's changes. */
  #isOwn = false;

  constructor(parts: RecorderParts, branch: number) {
    this.#parts = parts;
    this.branch = branch;
    const origin = originOf(branchById(parts.history.journal, branch));
    if (origin && origin !== GATED) this.openAt = BigInt(origin.split(':')[2] ?? 0);
  }

  /** It calls `needs` where the event calls for a look at the branch, off the capture loop. */
  apply(writer: BranchWriter, event: ChangeEvent, needs: () => Needs, stage: Stage | undefined): void {
    const { history, upstream, ledgers, sift } = this.#parts;
    if (event.type === LOST) return this.#lose(writer, event, needs());
    if (this.#tip !== writer.branch.tip) {
      using state = new State(history, { branch: this.branch, lsn: writer.branch.tip });
      this.#catalog = state.catalog;
    }
    if (stage && writer.origin === GATED) this.#isOwn = !stage.stamp(event, this.#catalog.get(event.name));
    else this.#stamp(writer, event);
    let { tip } = writer.branch;
    if (!isDocumentEvent(event)) {
      applyCatalogEvent(
        { journal: history.journal, writer, catalog: this.#catalog, needs: needs(), sift },
        event,
        upstream,
      );
    } else if (!this.#applyDocument(writer, event)) {
      needs();
      tip = writer.branch.tip;
    }
    this.#tip = writer.branch.tip;
    if (!this.#isOwn) ledgers?.note(this.branch, event, this.#catalog.get(event.name), tip, this.#tip);
  }

  #lose(writer: BranchWriter, { name: reason, wallTimeMs }: ChangeEvent, needs: Needs): void {
    // The gap must begin when the loss did, or a read by time would take the old state for current.
    const time = Math.max(wallTimeMs, writer.branch.tipTime + 1);
    if (!writer.origin) writer.stamp = { time, txn: 0, actor: writer.branch.actor };
    openGap(this.#parts.history.journal, writer, null, reason);
    this.close(writer);
    needs.catalog = true;
  }

  /** Returns false where it had to record a gap. */
  #applyDocument(writer: BranchWriter, { type, name, id, image, update }: ChangeEvent): boolean {
    const collection = this.#catalog.get(name);
    const patch = id && update && patchOf(id, update);
    if (collection && patch) {
      writer.patch(collection, patch);
    } else if (collection && type === 'delete' && id) {
      writer.delete(collection, idDocument(id));
    } else if (collection && image) {
      writer.put(collection, image, type === 'insert' && isCapped(collection) ? writer.nextLsn : 0);
    } else {
      const lost = update
        ? 'an update was of a form that Tilde does not know'
        : 'the change stream did not show what a write stored';
      openGap(
        this.#parts.history.journal,
        writer,
        collection ?? null,
        collection ? lost : `history lacks collection ${name}`,
      );
      return false;
    }
    return true;
  }

  /** Opens or ends a transaction as the event calls for, and says who wrote and when. */
  #stamp(writer: BranchWriter, event: ChangeEvent): void {
    const { session, owner, txnNumber, clusterTime, wallTimeMs: time } = event;
    const isSame = this.#session === session && this.#owner === owner && this.#txnNumber === txnNumber;
    if (session && writer.origin && isSame) return;
    const origin = session && originFor(event);
    const change = session ? changeOn(this.#parts.history.journal, this.branch) : undefined;
    this.#session = session;
    this.#owner = owner;
    this.#txnNumber = txnNumber;
    this.#isOwn = change !== undefined && change.session === session;
    if (origin && origin === writer.origin) return;
    this.close(writer);
    const actor = change && this.#isOwn ? change.actor : writer.branch.actor;
    writer.stamp = { time, txn: origin ? writer.nextLsn : 0, actor };
    if (!origin) return;
    writer.withhold(origin);
    this.openAt = clusterTime;
  }

  /** Publishes the open transaction if this event shows that all of it is in. */
  closeBefore(writer: BranchWriter, event: ChangeEvent): void {
    if (event.type !== LOST && writer.origin !== originFor(event)) this.close(writer);
  }

  /** Only a later time proves that a transaction has no more events. */
  endsBefore(reached: bigint): boolean {
    return this.openAt !== undefined && this.openAt < reached;
  }

  /** Publishes the open transaction. The caller knows that all its events are in. */
  close(writer: BranchWriter): void {
    const { origin } = writer;
    this.openAt = undefined;
    if (!origin || origin === GATED) return;
    const { journal } = this.#parts.history;
    const change = changeOn(journal, this.branch);
    // A transaction on a sharded source comes in a part for each shard.
    const isOpen = change && (change.stage === 'transaction' || followingOn(journal, this.branch));
    if (isOpen && origin.startsWith(`${change.session}:`)) completeChange(journal, writer, change);
    else writer.publish();
    writer.stamp = { ...writer.stamp, txn: 0 };
  }
}

const originFor = ({ session, txnNumber, clusterTime }: ChangeEvent): string =>
  `${session}:${txnNumber}:${clusterTime}`;
