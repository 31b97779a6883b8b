// One project under load: its branches, each with a teller and an audit, and its pins.
import { MongoClient } from 'mongodb';
import { hasCode } from '../../src/base/errors.ts';
import { Audit, documentsAt, hashOf, patiently } from './audit.ts';
import { Ledger, Teller } from './bank.ts';
import { prune, readPin, serve } from './clients.ts';
import { randomFor } from './random.ts';
import { until } from './until.ts';

/** About this many of the newest receipts stay. */
const RECEIPTS_KEPT = 600;

/** For a deletion, since the answer to an earlier try may have been lost. */
export const unlessGone = (error) => hasCode(error, 'NOT_FOUND') || Promise.reject(error);

export class Project {
  readonly name: string;
  /** How many forks it keeps. */
  readonly forks: number;
  readonly ledger = new Ledger();
  /** By book. That of main is 0. */
  readonly branches = new Map();
  /** Oldest first. All are on main. */
  readonly pins = [];
  readonly #context;

  constructor(context, name, forks) {
    this.#context = context;
    this.name = name;
    this.forks = forks;
  }

  get main() {
    return this.branches.get(0);
  }

  /** `login` is a sandbox's own URI, and `direct` an adopted database. */
  open(book, alias, start, { suspended = false, login = undefined, direct = undefined } = {}) {
    const context = this.#context;
    const teller = new Teller(alias, book, this.ledger);
    const audit = new Audit(context.api, teller, start, context.report);
    audit.suspended = suspended;
    if (this.main) audit.admit(this.main.audit);
    const own = login && new MongoClient(context.uriAs(login));
    const branch = { alias, teller, audit, own, db: (own ?? context.client).db(alias), stopping: false, served: [] };
    branch.served.push(serve(context, branch, randomFor(context.seed, alias)));
    // A fork does not live long enough to grow.
    if (book === 0) branch.served.push(prune(context, branch));
    if (direct) branch.served.push(serve(context, branch, randomFor(context.seed, 'direct'), direct));
    this.branches.set(book, branch);
  }

  async stop(branch) {
    branch.stopping = true;
    await until(`the last write to ${branch.alias}`, () => Promise.all(branch.served));
    await branch.own?.close();
  }

  /** The last audit of a branch whose teller has stopped. */
  async close({ audit }) {
    await audit.advance(true);
    for (const [name, amount] of Object.entries({ ...audit.checked, gaps: audit.gaps.length }))
      this.#context.count('checked', name, amount);
  }

  /** Audits every branch, and then lets the tellers delete the receipts that have been found. */
  async inspect() {
    await Promise.all(this.branches.values().map(({ audit }) => audit.advance()));
    const settled = this.branches.values().map(({ audit }) => audit.settledBelow);
    const below = Math.min(this.ledger.issued - RECEIPTS_KEPT, ...settled);
    this.ledger.prunedBelow = Math.max(this.ledger.prunedBelow, below);
  }

  #hash(ref) {
    return hashOf((collection) => documentsAt(this.#context.api, ref, collection));
  }

  /** Pins a head. A pin of the name may be there already, after an answer that was lost. */
  async pin(alias, name) {
    const { api, hashes } = this.#context;
    const create = () => api.pin.create({ ref: alias, name });
    await patiently(`pin ${name}`, () => create().catch((e) => hasCode(e, 'ALREADY_EXISTS') || Promise.reject(e)));
    const ref = `${alias}:${name}`;
    hashes.set(ref, await this.#hash(ref));
    return { ref, hash: hashes.get(ref), deleted: false };
  }

  /** From history, and with `throughProxy` from a working copy too. */
  async checkPin(pin, throughProxy) {
    const context = this.#context;
    if ((await this.#hash(pin.ref)) !== pin.hash) context.report(`Pin ${pin.ref} no longer has its first hash.`);
    context.count('checked', 'pins');
    if (throughProxy) await until(`a read of ${pin.ref}`, () => readPin(context, pin));
  }

  async unpin(pin) {
    await this.checkPin(pin, false);
    pin.deleted = true;
    await patiently(`deleting ${pin.ref}`, () => this.#context.api.pin.delete({ ref: pin.ref }).catch(unlessGone));
  }
}
