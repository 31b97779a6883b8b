// The logins under which queries run. Each reaches one working copy, and its password never leaves this process.
import { randomBytes } from 'node:crypto';
import { queryUser } from '../base/callers.ts';

/** A login outlasts its query by this long, since the next one usually follows soon, and making one is a majority write. */
const IDLE_MS = 60_000;
/** Past this many, those that no query is using go at once. */
const MAX_LOGINS = 64;

export interface Login {
  user: string;
  password: string;
}

interface Need {
  database: string;
  writes: boolean;
  /** The user that history names for its writes. */
  author: string | null;
}

export interface Lent extends Login, Disposable {
  /** MongoDB has refused it, so the next query gets a new one. */
  forget(): void;
}

interface Users {
  prefix: string;
  create(login: Login, need: Need): Promise<void>;
  drop(users: string[]): Promise<void>;
}

export class QueryLogins {
  readonly #users: Users;
  readonly #held = new Map<string, { login: Login; created: Promise<void>; queries: number; usedAtMs: number }>();

  constructor(users: Users) {
    this.#users = users;
  }

  async lend(need: Need): Promise<Lent> {
    if (this.#held.size >= MAX_LOGINS) await this.#users.drop(this.#expire(0));
    const key = JSON.stringify([need.database, need.writes, need.author]);
    const held = this.#held.get(key) ?? this.#create(need);
    this.#held.set(key, held);
    held.queries++;
    const forget = () => {
      if (this.#held.get(key) === held) this.#held.delete(key);
    };
    await held.created.catch((error: unknown) => {
      forget();
      throw error;
    });
    return {
      ...held.login,
      forget,
      [Symbol.dispose]() {
        held.queries--;
        held.usedAtMs = Date.now();
      },
    };
  }

  #create(need: Need) {
    const user = queryUser(this.#users.prefix, randomBytes(6).toString('hex'), need.author);
    const login = { user, password: randomBytes(24).toString('base64url') };
    return { login, created: this.#users.create(login, need), queries: 0, usedAtMs: Date.now() };
  }

  #expire(idleMs: number): string[] {
    const idle = [...this.#held].filter(([, { queries, usedAtMs }]) => !queries && Date.now() - usedAtMs >= idleMs);
    for (const [key] of idle) this.#held.delete(key);
    return idle.map(([, { login }]) => login.user);
  }

  /** The users that are still wanted. Any other has been idle for too long, or is from before a restart. */
  wanted(): string[] {
    this.#expire(IDLE_MS);
    return [...this.#held.values()].map(({ login }) => login.user);
  }
}
