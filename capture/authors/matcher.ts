// Matches receipts with the events that capture has stored, and records the commands.

import { type Claim, evidenceWeight, type Form, type Receipt } from '../../src/base/authors/receipts.ts';
import { BUCKETS, shownName } from '../../src/base/catalog/collection.ts';
import { type NewCommand, type Origin } from '../../src/history/authors/command.ts';
import { recordCommands } from '../../src/history/authors/command-pages.ts';
import { countOf, meets, type Runs, unionOf, without } from '../../src/history/authors/lsn-runs.ts';
import type { History } from '../../src/history/history.ts';
import { sieveFor } from './evidence.ts';
import type { Ledger, Stretch } from './ledger.ts';
import type { Ledgers } from './ledgers.ts';
import { groupsOf, type Share, shareOut } from './shares.ts';

/** Receipts whose events capture has not reached. Past this the oldest are dropped, and their entries have no author. */
const MAX_WAITING = 200_000;
/** About 32 MiB. Past it a waiting receipt keeps only its times and counts, which prove less. */
const MAX_EVIDENCE = 4_000_000;
/** How long a command whose entries are in doubt waits for those that overlap it to end. */
const DOUBT_MS = 10_000;

/** One claim, with the entries in each collection that it could have made. */
interface Part extends Share {
  receipt: Receipt;
  found: [Ledger, Runs][];
  sinceMs: number;
}

const originOf = (form: Form, ledgers: Ledger[]): Origin => ({
  ...form,
  collections: [...new Set(ledgers.map(({ name, becomes = name }) => shownName(becomes)).filter(Boolean))],
});

/** What one round has found out about one branch. */
class Round {
  readonly commands: NewCommand[] = [];
  readonly taken = new Map<Ledger, Runs[]>();

  take(ledger: Ledger, runs: Runs): void {
    if (!this.taken.get(ledger)?.push(runs)) this.taken.set(ledger, [runs]);
  }

  /** Returns all that was taken since the last call. */
  strike(): Runs {
    const unions = [...this.taken].map(([ledger, sets]) => {
      const runs = unionOf(sets);
      ledger.remove(runs);
      return runs;
    });
    this.taken.clear();
    return unions.length === 1 ? unions[0]! : unionOf(unions);
  }
}

const earliest = (receipts: Receipt[], bound: bigint): bigint =>
  receipts.reduce((least, { after }) => (after < least ? after : least), bound);

const isProved = ({ claims }: Receipt): boolean => claims.length === 1 && claims[0]!.exact && claims[0]!.count === 1;

function limitEvidence(receipts: Receipt[]): void {
  let weight = 0;
  for (const { claims } of receipts)
    for (const claim of claims)
      if ((weight += evidenceWeight(claim)) > MAX_EVIDENCE) claim.ids = claim.paths = undefined;
}

export class Matcher {
  authored = 0;
  readonly #history: History;
  readonly #ledgers: Ledgers;
  readonly #isSharded: boolean;
  #waiting: Receipt[] = [];
  /** By branch: the claims of commands that are not recorded yet. */
  readonly #parts = new Map<number, Part[]>();
  readonly #rounds = new Map<number, Round>();
  /** For one round: where the event of each form's last write of one document may be. */
  readonly #places = new Map<Form, { claim: Claim; places: { ledger: Ledger; round: Round; origin: Origin }[] }>();
  /** Those that this round has recorded. A commit that is repeated on another router has a receipt from each. */
  readonly #transactions = new Set<string | undefined>();

  constructor(history: History, ledgers: Ledgers, isSharded: boolean) {
    this.#history = history;
    this.#ledgers = ledgers;
    this.#isSharded = isSharded;
  }

  /** Some receipt needs capture to pass its time. */
  get isWaiting(): boolean {
    return this.#waiting.length > 0;
  }

  /** Their writes may have been rolled back, and their times given to others. */
  dropWaiting(): void {
    this.#waiting = [];
  }

  /**
   * No receipt that is worth waiting for began before `oldest`, and no late one before `late`. `hurried` records what
   * only a chain of others keeps in doubt.
   */
  async match(receipts: Receipt[], oldest: bigint, late: bigint, hurried: boolean): Promise<void> {
    this.#transactions.clear();
    this.#rounds.clear();
    this.#places.clear();
    const [waiting, unproved]: [Receipt[], Receipt[]] = [[], []];
    for (const receipt of this.#waiting.concat(receipts).slice(-MAX_WAITING)) {
      if (!this.#isDue(receipt)) waiting.push(receipt);
      else if (receipt.transaction) this.#proveTransaction(receipt);
      else if (!isProved(receipt) || !this.#proveWrite(receipt)) unproved.push(receipt);
    }
    this.#waiting = waiting;
    limitEvidence(waiting);
    const taken = new Map(this.#rounds.entries().map(([branch, round]) => [branch, round.strike()]));
    for (const receipt of unproved) for (const claim of receipt.claims) await this.#open(receipt, claim);
    const frontier = earliest(waiting, oldest);
    for (const [branch, parts] of this.#parts) this.#close(branch, parts, taken.get(branch) ?? [], frontier, hurried);
    const open = [...this.#parts.values()].flat().map(({ receipt }) => receipt);
    this.#ledgers.forget(earliest(open, late < frontier ? late : frontier));
    if (this.#rounds.values().every(({ commands }) => commands.length === 0)) return;
    // The entries are durable already, and an author that a power cut takes is merely unknown.
    this.#history.journal.withoutSync(() => {
      for (const [branch, { commands }] of this.#rounds) recordCommands(this.#history, branch, commands);
    });
    for (const { commands } of this.#rounds.values()) for (const { runs } of commands) this.authored += countOf(runs);
  }

  #isDue(receipt: Receipt): boolean {
    const { reached, heldFrom } = this.#ledgers;
    // Only a later time proves that all events of one time are in.
    if (receipt.upTo > reached || (receipt.upTo === reached && !isProved(receipt))) return false;
    return receipt.claims.every(({ database }) => receipt.upTo < (heldFrom(database) ?? reached + 1n));
  }

  #round(branch: number): Round {
    if (!this.#rounds.has(branch)) this.#rounds.set(branch, new Round());
    return this.#rounds.get(branch)!;
  }

  #events({ database, collections }: Claim, after: bigint, upTo: bigint, isWanted: (stretch: Stretch) => boolean) {
    const found: [Ledger, Runs][] = [];
    for (const ledger of this.#ledgers.of(database, collections)) {
      const runs = ledger.between(after, upTo, isWanted);
      if (runs.length > 0) found.push([ledger, runs]);
    }
    return found;
  }

  /** Records a write of one document, whose reply names its event. Most are such, and many share their claim. */
  #proveWrite({ form, sentAt: time, upTo, claims }: Receipt): boolean {
    const claim = claims[0]!;
    let known = this.#places.get(form);
    if (known?.claim !== claim) {
      // Measurements share buckets.
      const ledgers = this.#ledgers
        .of(claim.database, claim.collections)
        .filter(({ name }) => !name.startsWith(BUCKETS));
      const places = ledgers.map((ledger) => ({
        ledger,
        round: this.#round(ledger.branch),
        origin: originOf(form, [ledger]),
      }));
      known = { claim, places };
      this.#places.set(form, known);
    }
    for (const { ledger, round, origin } of known.places) {
      const lsn = ledger.lsnAt(upTo, claim.kinds);
      // An insert into a capped collection can end with a delete.
      if (lsn === undefined) continue;
      const runs = [lsn, lsn];
      round.take(ledger, runs);
      round.commands.push({ origin, time, runs });
      return true;
    }
    return false;
  }

  /** Records a transaction, whose events name it. */
  #proveTransaction({ form, sentAt: time, after, upTo, claims, transaction }: Receipt): void {
    if (this.#transactions.has(transaction)) return;
    // Only shards commit before the time in the reply.
    const since = this.#isSharded ? after : upTo - 1n;
    for (const claim of claims) {
      const found = this.#events(claim, since, upTo, (stretch) => stretch.transaction === transaction);
      const ledgers = found.map(([ledger]) => ledger);
      if (!ledgers[0]) continue;
      this.#transactions.add(transaction);
      const round = this.#round(ledgers[0].branch);
      for (const each of found) round.take(...each);
      round.commands.push({ origin: originOf(form, ledgers), time, runs: unionOf(found.map(([, runs]) => runs)) });
    }
  }

  async #open(receipt: Receipt, claim: Claim): Promise<void> {
    const { form, after, upTo } = receipt;
    // A router can make a transaction of any write, and a delete and an insert of an update.
    const isWanted = ({ kind, transaction }: Stretch) => (transaction ? this.#isSharded : (kind & claim.kinds) !== 0);
    let found = this.#events(claim, claim.exact && claim.count === 0 ? upTo - 1n : after, upTo, isWanted);
    const branch = found[0]?.[0].branch;
    if (branch === undefined) return;
    const isWhole =
      this.#ledgers.horizon <= after &&
      this.#ledgers
        .of(claim.database, claim.collections)
        .every(({ horizon, name }) => horizon <= after && !name.startsWith(BUCKETS));
    const isCounted = !claim.endsAtReply || this.#events(claim, upTo - 1n, upTo, isWanted).length > 0;
    const count = isWhole && isCounted ? claim.count : 0;
    if (found.reduce((sum, [, runs]) => sum + countOf(runs), 0) !== count) {
      const sieve = sieveFor(this.#history, claim);
      // A bucket has neither the `_id` nor the paths of its measurements.
      found = await Array.fromAsync(
        found,
        async ([ledger, runs]): Promise<[Ledger, Runs]> => [
          ledger,
          ledger.name.startsWith(BUCKETS) ? runs : await sieve(ledger, runs),
        ],
      );
    }
    const candidates = unionOf(found.map(([, runs]) => runs));
    const part = { user: form.user, app: form.app, count, candidates, receipt, found, sinceMs: performance.now() };
    if (!this.#parts.get(branch)?.push(part)) this.#parts.set(branch, [part]);
  }

  /** Records the commands of a branch about which nothing more is to be learnt. */
  #close(branch: number, parts: Part[], taken: Runs, frontier: bigint, hurried: boolean): void {
    const round = this.#round(branch);
    const accounted = shareOut(parts, taken);
    if (accounted.length > 0)
      for (const { found } of parts) for (const [ledger] of found) round.taken.set(ledger, [accounted]);
    round.strike();
    const isPassed = ({ receipt }: Part) => receipt.upTo <= frontier;
    const inDoubt = groupsOf(parts.filter(({ own, candidates }) => !own && candidates.length > 0)).flatMap((group) =>
      group.every(isPassed)
        ? []
        : group.filter((part) => !(hurried && isPassed(part)) && performance.now() - part.sinceMs < DOUBT_MS),
    );
    const unfinished = new Set(inDoubt.map(({ receipt }) => receipt));
    for (const [receipt, own] of Map.groupBy(parts, (part) => part.receipt)) {
      if (unfinished.has(receipt)) continue;
      const runs = unionOf(own.map((part) => part.own ?? []));
      const all = unionOf(own.map(({ candidates }) => candidates));
      const ledgers = own.flatMap(({ found }) =>
        found.filter(([, its]) => its.some((lsn) => meets(all, lsn)) || all.some((lsn) => meets(its, lsn))),
      );
      const vouches = own.reduce((both, part) => both & (part.vouches ?? 0), -1);
      const origin = originOf(
        receipt.form,
        ledgers.map(([ledger]) => ledger),
      );
      if (all.length > 0)
        round.commands.push({ origin, time: receipt.sentAt, runs, maybe: without(all, runs), vouches });
    }
    const left = parts.filter(({ receipt }) => unfinished.has(receipt));
    if (left.length > 0) this.#parts.set(branch, left);
    else this.#parts.delete(branch);
  }
}
