// Holds a branch's history against what its client was promised. It runs beside the load, ahead of GC.
import { createHash } from 'node:crypto';
import { hasCode } from '../../src/base/errors.ts';
import { MONEY } from './bank.ts';
import { until } from './until.ts';

/** What a fault may make any operation answer. */
export const OUTAGES = [
  'SERVER_UNREACHABLE',
  'UPSTREAM_UNAVAILABLE',
  'STORE_UNAVAILABLE',
  'DISK_FULL',
  'TIMEOUT',
] as const;

export const patiently = (what, call) => until(what, call, (error) => hasCode(error, ...OUTAGES));

export const documentsAt = (api, ref, collection) =>
  patiently(`${collection} of ${ref}`, () => Array.fromAsync(api.items('show', { ref, collection, limit: 1e9 })));

/** `read` gives a collection's documents in the order of their ids. */
export async function hashOf(read) {
  const text = JSON.stringify([await read('accounts'), await read('receipts')]);
  return createHash('sha256').update(text).digest('hex');
}

export class Audit {
  /** Those at which the money was counted. */
  positions = 0;
  gaps = [];
  readonly #api;
  readonly #teller;
  readonly #report;
  /** The LSNs at which each of the teller's receipts was written. */
  readonly #written = new Map<string, Set<number>>();
  readonly #checked = new Set<string>();
  #upTo;

  /** `start` is a position at which the accounts are open, and the teller has not yet written. */
  constructor(api, teller, start, report) {
    this.#api = api;
    this.#teller = teller;
    this.#upTo = start;
    this.#report = (problem) => report(`${teller.alias}: ${problem}`);
  }

  #inGap(lsn) {
    return this.gaps.some(({ from, to }) => from <= lsn && lsn < to);
  }

  async #entriesBelow(lsn) {
    const entries = [];
    for (let cursor; ; ) {
      const ref = `${this.#teller.alias}:${lsn}`;
      const page = await patiently(`the log of ${ref}`, () => this.#api.log({ ref, limit: 200, cursor }));
      const fresh = page.entries.filter((entry) => entry.lsn > this.#upTo);
      entries.push(...fresh);
      if (!page.next || fresh.length < page.entries.length) return entries;
      cursor = page.next;
    }
  }

  async #countMoney({ lsn, transaction }, isLastOfTransaction) {
    try {
      const accounts = await documentsAt(this.#api, `${this.#teller.alias}:${lsn}`, 'accounts');
      const money = accounts.reduce((sum, { balance }) => sum + balance, 0);
      if (money !== MONEY) this.#report(`LSN ${lsn} holds ${money} of the ${MONEY} that was paid in.`);
      this.positions++;
    } catch (error) {
      if (hasCode(error, 'POSITION_INVALID') && transaction && !isLastOfTransaction) return;
      if (hasCode(error, 'HISTORY_GAP') && this.#inGap(lsn)) return;
      this.#report(`LSN ${lsn} cannot be read: ${error.message}`);
    }
  }

  /** Checks all that is new since the last call, and returns the branch's status as of then. */
  async advance(isLast = false) {
    const teller = this.#teller;
    // No gate holds a write past the proxy. One that falls among a merge's steps is published with them, later.
    const due = teller.acknowledged.difference(this.#checked).difference(isLast ? new Set() : teller.bypassed);
    const status = await patiently(`the rescan of ${teller.alias}`, async () => {
      const now = await this.#api.status({ alias: teller.alias });
      return now.gaps.every(({ to }) => to !== null) && now;
    });
    this.gaps = status.gaps;
    const entries = new Map();
    const tips = new Set([status.head]);
    for (const tip of tips) {
      for (const entry of await this.#entriesBelow(tip)) {
        entries.set(entry.lsn, entry);
        // What a reset hides from the log is read from where the branch stood before it.
        if (entry.op === 'reset') tips.add(entry.lsn - 1);
      }
    }
    const ends = new Map();
    for (const { lsn, transaction } of entries.values())
      ends.set(transaction, Math.max(lsn, ends.get(transaction) ?? 0));

    for (const entry of [...entries.values()].sort((a, b) => a.lsn - b.lsn)) {
      const { lsn, op, collection, id, actor, transaction } = entry;
      await this.#countMoney(entry, ends.get(transaction) === lsn);
      // A merge can bring back what a reset took from this branch. It does so under its source's name.
      if (op !== 'put' || collection !== 'receipts' || !teller.owns(id)) continue;
      if (actor !== teller.name && this.#written.has(id) && !this.#inGap(lsn)) continue;
      const lsns = (this.#written.get(id) ?? new Set()).add(lsn);
      this.#written.set(id, lsns);
      const certain = [...lsns].filter((each) => !this.#inGap(each));
      if (certain.length > 1) this.#report(`write ${id} is in the history more than once, at ${certain.join(', ')}.`);
    }
    // A write that fell into a gap is logged by the rescan, so none has an excuse.
    for (const id of due) {
      this.#checked.add(id);
      if (!this.#written.has(id)) this.#report(`write ${id} was acknowledged, and is not in the history.`);
    }
    this.#upTo = status.head;
    return status;
  }

  /** Once the teller has stopped: the head, rebuilt from whatever GC has left, holds every write that no reset took. */
  async finish() {
    const { alias, head, discarded } = await this.advance(true);
    const held = new Set((await documentsAt(this.#api, `${alias}:${head}`, 'receipts')).map(({ _id }) => _id));
    const stands = (lsn) => !discarded.some(({ from, to }) => from <= lsn && lsn <= to);
    for (const [id, lsns] of this.#written) {
      if (lsns.values().some(stands) && !held.has(id)) this.#report(`write ${id} was logged, and the head lacks it.`);
    }
  }
}
