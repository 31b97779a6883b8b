// The real history core on a journal and a store that a test can watch, interrupt and crash.
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { insertBranch, MAIN } from '../../src/history/branches.ts';
import { createHistory } from '../../src/history/history.ts';
import { insertProject, setStage } from '../../src/history/projects.ts';
import { Journal } from '../../src/journal/journal.ts';
import { fileStore } from '../../src/store/file-store.ts';

class Crash extends Error {}

/** Cleaning up after the crash meets it again. */
export const isCrash = (error) =>
  error instanceof SuppressedError ? isCrash(error.error) && isCrash(error.suppressed) : error instanceof Crash;

const EMPTY_JOURNAL = new Journal(':memory:').db.serialize();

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
    this.#start(EMPTY_JOURNAL);
    this.main = this.addProject('shop');
    this.project = this.main.project;
  }

  /** Returns its main branch. */
  addProject(name) {
    const { id } = insertProject(this.journal, name, null, this.nowMs);
    setStage(this.journal, id, 'ready');
    return insertBranch(this.journal, { project: id, name: MAIN, parent: null, base: 0, createdAt: this.nowMs });
  }

  #start(image) {
    const journal = new Journal(this.path ?? image);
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
    this.#start(image);
  }

  [Symbol.dispose]() {
    this.journal.close();
  }
}
