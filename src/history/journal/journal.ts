import assert from 'node:assert/strict';
import { EventEmitter } from 'node:events';
import { closeSync, existsSync, fsyncSync, openSync } from 'node:fs';
import Database from 'better-sqlite3';
import { TildeError } from '../../base/errors.ts';
import { PageTracker } from './page-tracker.ts';
import { migrations } from './schema.ts';
import { Pages } from './slack.ts';
import { forgetStanding, refuseTorn } from './standing.ts';

const WAL_LIMIT_BYTES = 32 * 2 ** 20;
/** Rewriting the file holds up capture, for about half a second at this size. */
const MAX_REWRITTEN_BYTES = 64 * 2 ** 20;
const SLICE_MS = 20;
const BUSY_MS = 5000;

/**
 * This build of SQLite compiles a statement again on every call if an index is searched by a bare parameter, in case
 * its value suggests another plan. That costs ten times the lookup. A unary plus, which changes no value, prevents it.
 */
const withFixedPlan = (sql: string): string =>
  sql.replace(/'[^']*'|"[^"]*"|([?@])/g, (text, parameter?: string) => (parameter ? `+${parameter}` : text));

/** What follows `SET` in an update of these columns, with a parameter named after each. */
export const assignments = (row: object): string =>
  Object.keys(row)
    .map((name) => `${name} = @${name}`)
    .join(', ');

/** Whether opening this journal would migrate it, after which the Tilde that wrote it refuses it. */
export function isOutdated(path: string): boolean {
  if (!existsSync(path)) return false;
  refuseTorn(path);
  const db = new Database(path, { timeout: BUSY_MS });
  try {
    const version = db.pragma('user_version', { simple: true }) as number;
    return version > 0 && version < migrations.length;
  } finally {
    db.close();
  }
}

/** The journal's copy in the store, while this node leads a cluster. */
export interface Replica {
  shipped(): Promise<void>;
  /** Writes a new base, and deletes all that came before it. */
  renew(): Promise<void>;
  /** Reads all of it, and describes what was damaged. It mends that with a new base. */
  check(signal: AbortSignal): Promise<string[]>;
}

/** The SQLite file. Calls are synchronous, so no reader holds a transaction open while it waits. */
export class Journal {
  readonly #db: Database.Database;
  #isClosed = false;
  /** Wakes those who wait for the event feed, and those who watch a token. */
  readonly feed = new EventEmitter<{ event: []; revoked: [] }>().setMaxListeners(0);
  /** Only in a cluster. */
  readonly tracker: PageTracker | undefined;
  replica: Replica | undefined;
  #syncsCommits = true;
  #file: number | undefined;
  readonly #statements = new Map<string, Database.Statement>();
  /** Apart from the others, since a statement that has plucked goes on doing so. */
  readonly #plucking = new Map<string, Database.Statement>();
  readonly #transact: Database.Transaction<(work: () => unknown) => unknown>;

  constructor(path: string, { replicated = false } = {}) {
    refuseTorn(path);
    this.#db = new Database(path, { timeout: BUSY_MS });
    // A standby goes on to overwrite the file, which no forgotten connection may still have open.
    using unlessOpened = new DisposableStack();
    unlessOpened.defer(() => this.close());
    const version = this.#setting('user_version');
    if (version > migrations.length) {
      throw new TildeError(
        'JOURNAL_TOO_NEW',
        `${path} has format version ${version}, which is newer than the ${migrations.length} that this Tilde reads.`,
        'Upgrade Tilde, or choose another --state-dir.',
      );
    }
    // This takes effect only before the first table, and lets GC give pages back to the file system.
    if (version === 0) this.db.pragma('auto_vacuum = INCREMENTAL');
    this.db.pragma('journal_mode = WAL');
    this.db.pragma('synchronous = FULL');
    // On macOS a plain fsync stops at the drive's cache.
    this.db.pragma('fullfsync = ON');
    this.db.pragma(`journal_size_limit = ${WAL_LIMIT_BYTES}`);
    // Topping up a block frees its last version, which nothing else would ever overwrite.
    this.db.pragma('secure_delete = ON');
    if (replicated) this.tracker = new PageTracker(this.db, this.#descriptor());
    else if (!this.db.memory) forgetStanding(path);
    this.#transact = this.db.transaction((work: () => unknown) => work());
    if (version < migrations.length) {
      this.transaction(() => {
        for (const migration of migrations.slice(version)) this.db.exec(migration);
        this.db.pragma(`user_version = ${migrations.length}`);
      });
      // Format 1 left what it deleted in the file.
      if (version === 1) this.rewrite();
    }
    unlessOpened.move();
  }

  #setting(name: string): number {
    return this.db.pragma(name, { simple: true }) as number;
  }

  get db(): Database.Database {
    this.#refuseClosed();
    return this.#db;
  }

  /** A stop waits only so long for its work, and what goes on after that ends here. */
  #refuseClosed(): void {
    if (!this.#isClosed) return;
    const hint = '`tilde op list` shows whether the operation ran.';
    throw new TildeError('SERVER_UNREACHABLE', 'The server has stopped, or no longer leads.', hint);
  }

  /** Closing any descriptor of the file would drop SQLite's locks on it, so this one stays until the journal closes. */
  #descriptor(): number {
    return (this.#file ??= openSync(this.db.name, 'r+'));
  }

  /** Passes on the result of a write. */
  #written<Result>(result: Result): Result {
    if (this.tracker && !this.db.inTransaction) this.tracker.afterCommit();
    return result;
  }

  /** Gives free pages back to the file system: so many, or all. */
  vacuum(pages = 0): void {
    this.#written(this.db.exec(`PRAGMA incremental_vacuum(${pages})`));
  }

  get freePages(): number {
    return this.#setting('freelist_count');
  }

  /** Whether writing all of it again is quick. */
  get isSmall(): boolean {
    return this.#setting('page_count') * this.#setting('page_size') <= MAX_REWRITTEN_BYTES;
  }

  /**
   * Leaves nothing that has been deleted in the files. When SQLite moves rows between pages it can leave a copy in the
   * unused part of one, which only a rewrite removes. A large file just gives up its free pages and its log.
   */
  rewrite(): void {
    this.vacuum();
    if (this.isSmall) this.db.exec('PRAGMA temp_store = MEMORY; VACUUM; PRAGMA temp_store = DEFAULT');
    this.emptyLog();
  }

  /** False if another program is reading the log. Waiting for that would stop the thread, and with it every client. */
  emptyLog(): boolean {
    this.db.pragma('busy_timeout = 0');
    try {
      return this.tracker?.checkpoint('TRUNCATE') ?? this.db.pragma('wal_checkpoint(TRUNCATE)', { simple: true }) === 0;
    } finally {
      this.db.pragma(`busy_timeout = ${BUSY_MS}`);
    }
  }

  /**
   * As `rewrite`, at any size, and in slices between which the caller lets others go on. It begins at the end of the file,
   * since SQLite moves whole pages only downwards. The caller has given the free pages back.
   */
  *scrub(): Generator<void> {
    assert(
      this.#setting('auto_vacuum') !== 0 && !this.db.inTransaction,
      'Only pointer maps tell which pages are trees.',
    );
    const file = this.#descriptor();
    const pages = new Pages(file, this.#setting('page_size'));
    for (let next = Infinity; next > 1; yield) {
      if (!this.emptyLog()) {
        const message = `Another program is reading ${this.db.name}, so its log cannot be emptied.`;
        throw new TildeError('IN_USE', message, 'Close that program. Tilde keeps trying.');
      }
      next = Math.min(next, this.#setting('page_count'));
      for (const end = performance.now() + SLICE_MS; next > 1 && performance.now() < end; )
        next = pages.clearDownFrom(next);
      // SQLite would write its cached pages back as they were.
      this.db.pragma('shrink_memory');
    }
    fsyncSync(file);
  }

  /** For a bulk deletion whose pages are then given back: overwriting them first would double its writes. */
  withoutOverwriting<Result>(work: () => Result): Result {
    this.db.pragma('secure_delete = FAST');
    try {
      return work();
    } finally {
      this.db.pragma('secure_delete = ON');
    }
  }

  /** A transaction that nothing relies on until a later one has committed. That one's sync covers both. */
  withoutSync<Result>(work: () => Result): Result {
    if (this.db.inTransaction || !this.#syncsCommits) return this.join(work);
    this.db.exec('PRAGMA synchronous = NORMAL');
    try {
      return this.transaction(work);
    } finally {
      this.db.exec('PRAGMA synchronous = FULL');
    }
  }

  /** What a power cut takes from the log is then either in the replica, or was never shown. The file stays sound. */
  relyOnReplica(): void {
    if (this.#syncsCommits) this.db.exec('PRAGMA synchronous = NORMAL');
    this.#syncsCommits = false;
  }

  #prepare(sql: string, statements = this.#statements): Database.Statement {
    this.#refuseClosed();
    let statement = statements.get(sql);
    if (!statement) {
      statement = this.#db.prepare(withFixedPlan(sql));
      statements.set(sql, statement);
    }
    return statement;
  }

  get<Row>(sql: string, ...parameters: unknown[]): Row | undefined {
    const statement = this.#prepare(sql);
    // A write commits after its last row. The library's `get` stops at the first, and hides a failure of that commit.
    return (statement.readonly ? statement.get(...parameters) : this.#written(statement.all(...parameters))[0]) as
      | Row
      | undefined;
  }

  /** For a query that cannot come back empty: an aggregate, a `RETURNING`, or a row that another refers to. */
  one<Row>(sql: string, ...parameters: unknown[]): Row {
    const row = this.get<Row>(sql, ...parameters);
    if (!row) throw new TildeError('NOT_FOUND', 'What this refers to has just been deleted.', 'Check the name.');
    return row;
  }

  #rows(statement: Database.Statement, parameters: unknown[]): unknown[] {
    const rows = statement.all(...parameters);
    return this.tracker && !statement.readonly ? this.#written(rows) : rows;
  }

  all<Row>(sql: string, ...parameters: unknown[]): Row[] {
    return this.#rows(this.#prepare(sql), parameters) as Row[];
  }

  /** The first column of each row. */
  column<Value>(sql: string, ...parameters: unknown[]): Value[] {
    return this.#rows(this.#prepare(sql, this.#plucking).pluck(), parameters) as Value[];
  }

  run(sql: string, ...parameters: unknown[]): Database.RunResult {
    return this.#written(this.#prepare(sql).run(...parameters));
  }

  /** Runs an `INSERT`, and returns the new row's id. */
  insert(sql: string, ...parameters: unknown[]): number {
    return Number(this.run(sql, ...parameters).lastInsertRowid);
  }

  transaction<Result>(work: () => Result): Result {
    this.#refuseClosed();
    return this.#written(this.#transact.immediate(work) as Result);
  }

  /** Joins the open transaction, or begins one. It sets no savepoint, which would copy every page that it changes. */
  join<Result>(work: () => Result): Result {
    return this.db.inTransaction ? work() : this.transaction(work);
  }

  meta<Value>(key: string): Value | undefined {
    const [text] = this.column<string>('SELECT value FROM meta WHERE key = ?', key);
    return text === undefined ? undefined : (JSON.parse(text) as Value);
  }

  setMeta(key: string, value: unknown): void {
    this.run('INSERT OR REPLACE INTO meta VALUES (?, ?)', key, JSON.stringify(value));
  }

  deleteMeta(...keys: string[]): void {
    for (const key of keys) this.run('DELETE FROM meta WHERE key = ?', key);
  }

  close(): void {
    try {
      // SQLite would make this checkpoint unseen. If it fails, the next start rebuilds the file from the replica.
      if (this.tracker && this.#db.open) this.emptyLog();
    } catch {}
    this.#isClosed = true;
    this.#db.close();
    this.tracker?.close();
    if (this.#file !== undefined) closeSync(this.#file);
    this.#file = undefined;
  }
}
