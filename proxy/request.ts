// One look at a request: what it names and writes, and the splices that it needs. Looking can be repeated,
// so a request that has to wait is simply looked at again. `message` is good only until the request is forwarded.
import { Type } from '../src/base/bson/raw.ts';
import { quote } from '../src/base/quote.ts';
import type { Client } from './client.ts';
import type { Context } from './context.ts';
import type { Cursor } from './gate/cursors.ts';
import type { Gate } from './gate/gate.ts';
import { type Touch, withTouch } from './gate/touches.ts';
import type { Transaction } from './gate/transactions.ts';
import { type Command, commandOf } from './names/commands.ts';
import { boundedName, Lacks, touchByCommand } from './names/footprint.ts';
import { checkReadable, checkReadTime, readsSnapshot } from './names/guards.ts';
import type { Rewriter } from './names/replies.ts';
import { Refusal, TRANSIENT, Wait } from './refusal.ts';
import { type Binding, databaseOf } from './routes.ts';
import { type Field, Flag, type Message } from './wire/message.ts';

const NONE: readonly never[] = [];
/** Above what a `bulkWrite` over every live branch names. */
const MAX_DATABASES = 1000;

const REPEATED_READS = new Set(['find', 'aggregate', 'count', 'distinct']);

const outdated = () =>
  new Refusal('NoSuchTransaction', 'The branch was checked out or changed after this transaction began. Run it again.');

const begunElsewhere = () =>
  new Refusal(
    'NoSuchTransaction',
    'This transaction began before Tilde started, or on another router. Run it again. Behind a balancer, add loadBalanced=true to the URI.',
  );

export class Request {
  readonly message: Message;
  readonly context: Context;
  readonly client: Client;
  readonly command: Command;
  /** The client expects no reply. */
  readonly silent: boolean;
  /** That of `$db`. */
  home: Binding | undefined;
  bindings: readonly Binding[] = NONE;
  /** Its footprint in those. */
  touches: readonly Touch[] = NONE;
  /** The routed physical databases that it may change. */
  written: readonly string[] = NONE;
  /** It may change something, in a routed database or in any other. */
  changes = false;
  /** It is only being explained, so it changes nothing. */
  explained = false;
  /** It, or its cursor, waits for new data. */
  awaits = false;
  /** Its write concern may be met before a majority has the write, and so before the change stream shows it. */
  hasty = false;
  transaction: Transaction | undefined;
  /** The gates of the transaction that it commits or aborts. */
  endingAt: readonly Gate[] = NONE;
  /** A command of the proxy's own that runs just before it, with any outcome. */
  preceding: Buffer | undefined;
  /** The one that a `getMore` continues. */
  cursor: Cursor | undefined;
  batch: Rewriter | undefined;
  reply: Rewriter | undefined;
  /** Makes the final reply's body from the upstream's, where that takes time. */
  finish: ((body: Buffer) => Promise<Uint8Array>) | undefined;
  /** Makes the reply's body in place of the upstream. */
  answer: (() => Promise<Uint8Array>) | undefined;
  readonly #first: Field | undefined;
  #database: Field | undefined;
  #readPreference: Field | undefined;
  #ambiguous = false;
  #lsid: Field | undefined;
  #txnNumber: Field | undefined;
  #inTransaction = false;
  #hasReadConcern = false;
  #flush: readonly string[] = NONE;
  #lacks: Lacks | undefined;
  #indexed: readonly Touch[] = NONE;

  constructor(message: Message, context: Context, client: Client) {
    this.message = message;
    this.context = context;
    this.client = client;
    this.silent = (message.flags & Flag.moreToCome) !== 0;
    this.#first = message.first(message.body);
    this.command = commandOf(message, this.#first);
    for (let field = this.#first; field; field = message.fieldAt(message.body, field.end)) {
      if (message.is(field, '$db')) {
        this.#ambiguous = this.#database !== undefined;
        this.#database = field;
      } else if (message.is(field, 'lsid')) this.#lsid = field;
      else if (message.is(field, 'txnNumber')) this.#txnNumber = field;
      else if (message.is(field, 'autocommit')) this.#inTransaction = true;
      else if (message.is(field, 'readConcern')) this.#hasReadConcern = true;
      else if (message.is(field, '$readPreference')) this.#readPreference = field;
      else if (message.is(field, 'awaitData')) this.awaits = !!message.number(field);
    }
  }

  /** The label with which a driver repeats this request, or its transaction, after a passing error. */
  get retryLabel(): string | undefined {
    if (this.#inTransaction && this.command.kind !== 'end') return TRANSIENT;
    if (this.#txnNumber) return 'RetryableWriteError';
    return this.command.kind === 'cursor' ? 'ResumableChangeStreamError' : undefined;
  }

  /** Whether a driver runs it again by itself, on another connection, if it is turned away. */
  get repeatable(): boolean {
    if (this.#inTransaction) return false;
    return this.#txnNumber !== undefined || (REPEATED_READS.has(this.command.name) && !this.changes);
  }

  /** The cursor that a `getMore` names. */
  get cursorId(): bigint | undefined {
    return this.#first?.type === Type.int64 ? this.message.bytes.readBigInt64LE(this.#first.value) : undefined;
  }

  /** Whether it may have a lasting effect. A statement of a transaction has none until the commit. */
  get lasts(): boolean {
    if (this.#inTransaction) return this.command.name === 'commitTransaction';
    return this.changes || this.written.length > 0 || this.command.kind === 'write';
  }

  /** Throws a `Refusal` or a `Wait`, unless the request can go now. */
  inspect(): void {
    const { message, command, client, context } = this;
    const database = this.#database;
    if (database?.type !== Type.string || this.#ambiguous) {
      throw new Refusal('FailedToParse', 'A command needs exactly one $db, which is a string.');
    }
    if (command.kind === 'hello' || command.kind === 'login' || command.kind === 'tilde') {
      command.inspect?.(this, message.body);
      return;
    }
    if (this.#inTransaction) this.#joinTransaction();
    const renewed = context.permit?.renewed;
    // A driver that is closing waits for its `endSessions`.
    if (renewed && !(this.#first && message.is(this.#first, 'endSessions'))) throw new Wait('lease', renewed);
    const home = client.bindHome(
      message,
      database,
      command.kind !== 'cursor' || context.cursors.isInherited(this.cursorId),
    );
    this.home = home;
    this.bindings = home.alone;
    if (home.gate) {
      this.pass(home.gate);
      message.splice(database, database.value + 4, database.end - 1, home.physicalBytes);
    }
    this.apply(command, message.body);
    for (const { gate } of this.bindings) if (gate) this.#passByCollection(gate);
    // A mongos would choose a secondary, which may still hold what the copy had before.
    if (this.#readPreference && this.touches.length > 0 && context.topology.primary?.router)
      message.remove(this.#readPreference);
    const lack = this.#lacks?.first;
    if (lack) throw client.load(lack.binding, lack.footprint);
    if (this.#flush.length > 0 && !client.flushed) {
      const noteFlushed = () => {
        client.flushed = true;
      };
      throw new Wait('barrier', context.host.barrier([...this.#flush]).then(noteFlushed));
    }
  }

  /** The rules of one command, whose fields are in `body`. */
  apply(command: Command, body: Field): void {
    const home = this.home as Binding;
    if (command.kind === 'write') this.write(home);
    if (this.#hasReadConcern || this.explained) checkReadTime(this, home, body);
    if (home.route?.unreadable.length && command.kind === 'read') checkReadable(this, this.message.first(body));
    if (home.route) touchByCommand(this, command.reach, body);
    this.reply = command.reply;
    command.inspect?.(this, body);
  }

  #joinTransaction(): void {
    if (!this.#lsid || !this.#txnNumber || !this.client.loggedIn) return;
    const user = this.client.identity(false).user ?? '';
    this.transaction = this.context.transactions.of(this.message, this.#lsid, this.#txnNumber, user);
    if (this.transaction.state === 'aborted') {
      throw new Refusal(
        'NoSuchTransaction',
        'The transaction was aborted, as it was in the way of a change to its branch. Run it again.',
      );
    }
  }

  /** Holds the request at a gate that is shut for the whole database, unless its transaction is already inside. */
  pass(gate: Gate): void {
    const { transaction } = this;
    if (transaction && gate.transactions.has(transaction)) return;
    if (gate.opened) throw new Wait('gate', gate.opened);
    if (!transaction) return;
    // Its snapshot may be from before the copy was checked out or changed.
    if (!transaction.seenWhole) throw begunElsewhere();
    if (transaction.startedAtMs < gate.openedAtMs) throw outdated();
  }

  /** The same for a gate that is shut for some collections, once the footprint is known. */
  #passByCollection(gate: Gate): void {
    const { transaction, touches } = this;
    if (transaction && gate.changedSince(transaction.startedAtMs, touches)) throw outdated();
    const opened = gate.openedFor(touches) ?? gate.releasedFor(this.#indexed);
    if (!opened || (transaction && gate.admits(transaction))) return;
    // Its snapshot will lack the change, and others may be waiting for its locks. A refusal at once would be retried at once.
    if (transaction) void this.context.transactions.abort([transaction]);
    throw new Wait('gate', opened);
  }

  /** The request may read or write this collection of a copy. With no name, it may touch any. */
  touch(binding: Binding | undefined, collection?: string): void {
    if (!binding?.gate) return;
    // Its time could fall inside a change to another collection, which its session may read next.
    const isSnapshot = this.#hasReadConcern && !this.#inTransaction && readsSnapshot(this.message);
    const name = isSnapshot ? undefined : boundedName(collection);
    this.touches = withTouch(this.touches, binding.gate, name);
    // A snapshot would show a collection that is loaded later as empty.
    this.need(binding, this.#inTransaction ? undefined : name);
  }

  /** The request may make, change or copy indexes of this collection. */
  index(binding: Binding | undefined, collection: Field | undefined): void {
    if (binding?.gate) this.#indexed = withTouch(this.#indexed, binding.gate, this.message.text(collection));
  }

  /** The request waits until this collection of a copy is loaded. With no name, it waits for all. */
  need(binding: Binding | undefined, collection?: string): void {
    if (binding?.route?.pending.length) (this.#lacks ??= new Lacks()).addCollection(binding, binding.route, collection);
  }

  /** The request lists the collections of its own database. */
  list(): void {
    const { home } = this;
    if (home?.gate) this.touches = withTouch(this.touches, home.gate, undefined);
    if (home?.route?.pending.length) (this.#lacks ??= new Lacks()).addListing(home, home.route);
  }

  /** Translates a field that holds a database or a namespace. `alone` says that no other collection there is touched. */
  translate(field: Field, alone = false): Binding | undefined {
    const binding = this.rename(field);
    if (binding) this.touch(binding, alone ? this.message.text(field)?.slice(binding.spelled.length + 1) : undefined);
    return binding;
  }

  /** As `translate`, where the caller says what is touched. */
  rename(field: Field): Binding | undefined {
    const name = this.message.text(field);
    if (name === undefined) return undefined;
    const spelled = databaseOf(name);
    const binding = this.bindings.find((known) => known.spelled === spelled) ?? this.include(this.client.bind(spelled));
    if (binding.route) this.message.setText(field, binding.route.database + name.slice(spelled.length));
    return binding;
  }

  include(binding: Binding): Binding {
    if (!binding.gate) return binding;
    if (this.bindings.length >= MAX_DATABASES) {
      throw new Refusal('Overflow', `A command can name ${MAX_DATABASES} branches at most. Split it up.`);
    }
    this.pass(binding.gate);
    this.bindings = [...this.bindings, binding];
    return binding;
  }

  write(binding: Binding | undefined): void {
    if (this.explained) return;
    this.changes = true;
    if (!binding?.route) return;
    const { readOnly, mergeOnly, database } = binding.route;
    if (mergeOnly && !readOnly) {
      const message = `${quote(binding.spelled)} takes merges only. Write to a branch of it, and merge that.`;
      throw new Refusal('CommandNotSupported', message);
    }
    if (readOnly) {
      const message = `${quote(binding.spelled)} is read-only. To change it, create a branch from it.`;
      throw new Refusal('CommandNotSupported', message);
    }
    if (this.written.length === 0) this.written = binding.databases;
    else if (!this.written.includes(database)) this.written = [...this.written, database];
  }

  /** Lets capture catch up with this database before the request goes. */
  flushFirst(binding: Binding | undefined): void {
    if (binding?.route && !this.explained) this.#flush = [...new Set([...this.#flush, binding.route.database])];
  }

  /** What to call a physical database in the reply. Nothing if it is to be hidden. */
  shown(database: string): string | undefined {
    const binding = this.bindings.find(({ route }) => route?.database === database);
    return binding ? binding.spelled : this.context.routes.shown(database);
  }
}
