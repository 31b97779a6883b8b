// Gathers a merge's entries by the commands that they brought, and records those on the target.

import type { History } from '../history.ts';
import { type NewCommand } from './command.ts';
import { recordCommands } from './command-pages.ts';
import { NOBODY, type Signer, signerKey } from './credit.ts';
import { addRun, meets, type Runs, unionOf, without } from './lsn-runs.ts';
import { storeSignatures } from './signatures.ts';
import { noteSigned, type Unsigned } from './unsigned-merges.ts';

/** What an entry brought. With several signers, it has the encoded signature that tells their fields apart. */
export interface Verdict {
  collection: string;
  signers: Signer[];
  signature?: string | undefined;
}

/** Each commit holds up capture, and lists its commands anew. So it takes this many runs, commands or signatures. */
const HELD = { runs: 100_000, commands: 8192, signatures: 262_144 };

interface Gathered {
  signer: Signer;
  collections: Set<string>;
  runs: Runs;
  maybe: Runs;
}

export class MergedCommands {
  readonly #history: History;
  readonly #transactions: Unsigned[];
  readonly #shapes: Map<number, string>;
  readonly #commands = new Map<string, Gathered>();
  #bySigner = new WeakMap<Signer, Gathered>();
  #signatures: { lsn: number; signature: string }[] = [];
  #lsns: Runs = [];
  #runs = 0;

  constructor(history: History, transactions: Unsigned[], shapes = new Map<number, string>()) {
    this.#history = history;
    this.#transactions = transactions;
    this.#shapes = shapes;
  }

  /** They come in order of LSN. An entry of several commands is one that each of them may have made. */
  add(first: number, last: number, { collection, signers, signature }: Verdict): void {
    for (const signer of signers) {
      const command = this.#bySigner.get(signer) ?? this.#commandOf(signer);
      const lsns = signers.length > 1 ? command.maybe : command.runs;
      this.#runs += (-lsns.length + addRun(lsns, first, last).length) / 2;
      command.collections.add(collection);
    }
    if (signature) for (let lsn = first; lsn <= last; lsn++) this.#signatures.push({ lsn, signature });
    addRun(this.#lsns, first, last);
    if (this.#runs >= HELD.runs || this.#commands.size >= HELD.commands || this.#signatures.length >= HELD.signatures)
      this.#record(this.#lsns, []);
  }

  /** Whatever has had no verdict only names the merge. */
  finish(): void {
    const all = unionOf(this.#transactions.map(({ lsns }) => lsns));
    this.#record(all, without(all, this.#lsns));
  }

  #commandOf(signer: Signer): Gathered {
    const key = signerKey(signer);
    const command = this.#commands.get(key) ?? { signer, collections: new Set<string>(), runs: [], maybe: [] };
    this.#commands.set(key, command);
    this.#bySigner.set(signer, command);
    return command;
  }

  #record(done: Runs, unknown: Runs): void {
    const { journal } = this.#history;
    const { branch, plan: merge } = this.#transactions[0]!;
    const gathered = [...this.#commands.values()];
    if (unknown.length > 0) gathered.push({ signer: NOBODY, collections: new Set(), runs: unknown, maybe: [] });
    const commands = gathered.map(
      ({ signer: { user, app, command, name, sent }, collections, runs, maybe }): NewCommand => {
        const shape = this.#shapes.get(command ?? 0) ?? null;
        const origin = { name: name ?? 'merge', user, app, collections: [...collections], shape, merge };
        return { id: command ?? 0, origin, time: sent ?? this.#history.now(), runs, maybe };
      },
    );
    // After a crash the work is done again, unless this commit has been synced by a later one.
    journal.withoutSync(() => {
      recordCommands(this.#history, branch, commands);
      storeSignatures(journal, branch, this.#signatures);
      for (const unsigned of this.#transactions)
        if (meets(done, unsigned.after + 1, unsigned.upTo)) noteSigned(journal, unsigned, done);
    });
    this.#commands.clear();
    [this.#bySigner, this.#signatures, this.#lsns, this.#runs] = [new WeakMap(), [], [], 0];
  }
}
