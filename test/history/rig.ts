// The real history core on a journal and a store that a test can watch, interrupt and crash.
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { insertBranch, MAIN } from '../../src/history/branches.ts';
import { createHistory } from '../../src/history/history.ts';
import { Journal } from '../../src/history/journal/journal.ts';
import { insertProject, setStage } from '../../src/history/projects.ts';
import { fileStore } from '../../src/history/store/file-store.ts';

class Crash extends Error {}

/** Cleaning up after the crash meets it again. */
export const isCrash = (error) =>
  error instanceof SuppressedError ? isCrash(error.error) && isCrash(error.suppressed) : error instanceof Crash;

/** Compiling its statements costs more than a short history does, so a journal in memory is emptied and used again. */
let spareJournal;

function emptyJournal() {
  const journal = spareJournal ?? new Journal(':memory:');
  spareJournal = undefined;
  for (const table of journal.column("SELECT name FROM sqlite_schema WHERE type = 'table'")) {
    Journal.prototype.run.call(journal, `DELETE FROM ${table}`);
  }
  return journal;
}

function memoryStore() {
  const chunks = new Map();
  return {
    put: async (hash, stored) => void chunks.set(hash, Buffer.from(stored)),
    get: async (hash) => chunks.get(hash),
    delete: async (hash) => void chunks.delete(hash),
    async *list() {
      yield* chunks.keys();
    },
  };
}

export class Rig {
  nowMs = 1_000_000;
  /** How many more commits and changes to the store succeed before the process dies. */
  fuse = Infinity;
  /** Called, and awaited, before each change to the store. */
  onStore;

  /** In memory, unless there is a directory. */
  constructor({ sizes, directory } = {}) {
    this.sizes = sizes;
    this.path = directory && join(directory, 'journal.db');
    this.store = directory ? fileStore(join(directory, 'cas')) : memoryStore();
    this.#start(this.path ? new Journal(this.path) : emptyJournal());
    this.main = this.addProject('shop');
    this.project = this.main.project;
  }

  /** Returns its main branch. */
  addProject(name) {
    const { id } = insertProject(this.journal, name, null, this.nowMs);
    setStage(this.journal, id, 'ready');
    return insertBranch(this.journal, { project: id, name: MAIN, parent: null, base: 0, createdAt: this.nowMs });
  }

  #start(journal) {
    // What an earlier process still has under way must not reach the store.
    const burn = () => {
      if (this.journal !== journal || --this.fuse < 0) throw new Crash();
    };
    for (const method of ['run', 'transaction']) {
      journal[method] = (...args) => {
        if (!journal.db.inTransaction) burn();
        return Journal.prototype[method].apply(journal, args);
      };
    }
    const store = { get: (...args) => this.store.get(...args), list: () => this.store.list() };
    for (const method of ['put', 'delete']) {
      store[method] = async (...args) => {
        await this.onStore?.(method);
        burn();
        await this.store[method](...args);
      };
    }
    this.journal = journal;
    this.history = createHistory({
      journal,
      store,
      spillDir: tmpdir(),
      now: () => this.nowMs,
      ...(this.sizes && { sizes: this.sizes }),
    });
  }

  /** Forgets all that was only in memory. */
  restart() {
    const image = this.path ? undefined : this.journal.db.serialize();
    this.journal.close();
    this.fuse = Infinity;
    this.#start(new Journal(this.path ?? image));
  }

  [Symbol.dispose]() {
    if (this.path) this.journal.close();
    else spareJournal = this.journal;
  }
}
