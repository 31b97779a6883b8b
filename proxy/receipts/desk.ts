// Makes a receipt for each write to a branch, and keeps it until capture collects it.

import { Book, type Receipts } from '../../src/base/authors/book.ts';
import { evidenceWeight, type Form, type Receipt, transactionKey } from '../../src/base/authors/receipts.ts';
import { Type } from '../../src/base/bson/raw.ts';
import { hasCode } from '../../src/base/errors.ts';
import type { Client } from '../client.ts';
import type { Transaction } from '../gate/transactions.ts';
import type { Request } from '../request.ts';
import type { Topology } from '../upstream/topology.ts';
import type { Message } from '../wire/message.ts';
import { type Reading, readers } from './claims.ts';
import { lastShape, writeShape } from './shape.ts';

/** A write whose reply has not come. */
export interface Ticket extends Pick<Receipt, 'form' | 'sentAt' | 'after' | 'transaction'> {
  host: string;
  term: number;
  reading: Reading;
}

/** What the request alone tells. */
type Draft = Pick<Ticket, 'form' | 'reading' | 'transaction'>;

/** About 16 MiB, or 100,000 receipts, that wait to be collected, as without a leader. Past this, new writes get none. */
const MAX_WEIGHT = 2_000_000;
const RECEIPT_WEIGHT = 20;
const FORMS_KEPT = 8;
const STATEMENTS_SHOWN = 8;
const MAX_NAME = 255;
/** After these, a command may have done a part of its work. */
const INTERRUPTED = new Set([50, 91, 189, 262, 11600, 11601, 11602]);

const forms = new WeakMap<Client, { form: Form; shape: Buffer }[]>();

/** That of the shape that was written last. */
function formOf(client: Client, name: string): Form {
  const { user, app } = client;
  const known = forms.get(client) ?? [];
  for (const { form, shape } of known)
    if (form.name === name && form.user === user && lastShape.equals(shape)) return form;
  const shape = lastShape.copy();
  const form = { name, user, app, shape: shape.toString() || null };
  forms.set(client, [{ form, shape }, ...known.slice(0, FORMS_KEPT - 1)]);
  return form;
}

export class Desk {
  readonly #open = new Set<Ticket>();
  /** By member or router: the latest time that it has answered a write with. */
  readonly #latest = new Map<string, bigint>();
  readonly #statements = new WeakMap<Transaction, Set<string>>();
  readonly #topology: Pick<Topology, 'isSharded' | 'term'>;
  /** That of every receipt in the book. */
  #term = 0;
  #captured = 0n;
  #book = new Book();
  #weight = 0;

  constructor(topology: Pick<Topology, 'isSharded' | 'term'>) {
    this.#topology = topology;
  }

  /** The writes of an earlier primary may have been rolled back, and their times given to others. */
  #followTerm(): number {
    const { term } = this.#topology;
    if (term !== this.#term) this.#takeBook();
    return (this.#term = term);
  }

  #takeBook(): Book {
    const book = this.#book;
    this.#book = new Book();
    this.#weight = 0;
    return book;
  }

  /** Call it just before the request is forwarded. */
  open(request: Request, host: string): Ticket | undefined {
    if (request.written.length === 0) return undefined;
    const term = this.#followTerm();
    if (this.#weight > MAX_WEIGHT) return undefined;
    try {
      const read = request.command.kind === 'end' ? this.#readCommit(request) : this.#read(request);
      if (!read) return undefined;
      const latest = this.#latest.get(host) ?? 0n;
      const { form, reading, transaction } = read;
      const after = latest > this.#captured ? latest : this.#captured;
      const ticket = { form, reading, transaction, host, term, after, sentAt: Date.now() };
      this.#open.add(ticket);
      return ticket;
    } catch (error) {
      // MongoDB will refuse it in its own words.
      if (hasCode(error, 'INVALID_DOCUMENT')) return undefined;
      throw error;
    }
  }

  #read(request: Request): Draft | undefined {
    const { command, message, client, written, transaction } = request;
    const reader = readers.get(command.name);
    if (!reader) return undefined;
    // Writes on different shards can share a time.
    const reading = reader.read(request, written[0]!, !this.#topology.isSharded);
    writeShape(message.bytes, reading.first?.subject, reading.first?.update);
    const form = formOf(client, reader.name);
    if (!transaction) return { form, reading };
    const statements = this.#statements.get(transaction) ?? new Set();
    const words = [form.name, message.text(message.first(message.body))?.slice(0, MAX_NAME), form.shape];
    if (statements.size < STATEMENTS_SHOWN) statements.add(words.filter(Boolean).join(' '));
    this.#statements.set(transaction, statements);
    return undefined;
  }

  #readCommit({ message, client, written, transaction }: Request): Draft | undefined {
    const id = message.get(message.body, 'lsid', 'id');
    const number = message.get(message.body, 'txnNumber');
    if (!transaction || id?.type !== Type.binary || number?.type !== Type.int64) return undefined;
    const shape = [...(this.#statements.get(transaction) ?? [])].join('; ') || null;
    const claims = written.map((database) => ({ database, collections: null, kinds: 0, count: 0, exact: false }));
    const session = message.bytes.toString('hex', id.value + 5, id.end);
    return {
      form: { name: 'transaction', user: client.user, app: client.app, shape },
      reading: { claims: () => claims },
      transaction: transactionKey(session, client.owner, message.bytes.readBigInt64LE(number.value)),
    };
  }

  /** Without a reply, nothing is known of the write. */
  close(ticket: Ticket, reply?: Message): void {
    if (!this.#open.delete(ticket) || !reply || ticket.term !== this.#followTerm()) return;
    let [upTo, failed] = [0n, false];
    for (let field = reply.first(reply.body); field; field = reply.fieldAt(reply.body, field.end)) {
      if (field.type === Type.timestamp && reply.is(field, 'operationTime'))
        upTo = reply.bytes.readBigUInt64LE(field.value);
      else if (reply.is(field, 'writeErrors')) failed = true;
      // A repeat answers as the first try would have, but with another write's time.
      else if (reply.is(field, 'retriedStmtIds') || reply.is(field, 'retriedStmtId')) return;
      else if (reply.is(field, 'code')) {
        if (!INTERRUPTED.has(reply.number(field) ?? 0)) return;
        failed = true;
      }
    }
    const { after, host, reading } = ticket;
    if (upTo <= after) return;
    if (upTo > (this.#latest.get(host) ?? 0n)) this.#latest.set(host, upTo);
    const claims = reading.claims(reply, failed);
    if (claims.length === 0) return;
    if (this.#book.add(ticket, upTo, claims)) this.#weight += (ticket.form.shape?.length ?? 0) >> 3;
    for (const claim of claims) this.#weight += RECEIPT_WEIGHT + evidenceWeight(claim);
  }

  /** `captured` is the time of an event that exists already, so no later write can have caused it. */
  collect(captured: bigint): Receipts {
    const term = this.#followTerm();
    if (captured > this.#captured) this.#captured = captured;
    let oldest = this.#captured;
    for (const { after } of this.#open) if (after < oldest) oldest = after;
    return this.#takeBook().close(oldest, term);
  }
}
