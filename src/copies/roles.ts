// A grant on `shop` does not cover a physical name, so Tilde keeps roles upstream that follow the working copies.
import { randomBytes } from 'node:crypto';
import type { Document, MongoClient } from 'mongodb';
import { Locks } from '../base/async/locks.ts';
import { type Branch, branchesWithLogins, findBranchById, isOpen, noteLogin } from '../history/branches.ts';
import type { Journal } from '../history/journal/journal.ts';
import { findProjectById, type Project } from '../history/projects.ts';
import type { Upstream } from '../upstream/connection.ts';
import { MAJORITY } from '../upstream/documents.ts';
import { Code, ignoring, isCode, isTransient, REFUSAL_CODES } from '../upstream/errors.ts';
import type { Copy } from './copy.ts';
import { type Login, QueryLogins } from './query-logins.ts';

const ADMIN_ROLE = 'tildeAdmin';
const FORBIDDEN = [...REFUSAL_CODES, Code.commandNotSupported];

interface Grant {
  role: string;
  db: string;
}

const reading = ({ database: db }: Pick<Copy, 'database'>): Grant[] => [{ role: 'read', db }];
/** Migrations need `collMod` and `dropDatabase`, which `readWrite` lacks. */
const writing = ({ database: db }: Pick<Copy, 'database'>): Grant[] =>
  ['readWrite', 'dbAdmin'].map((role) => ({ role, db }));

const sandboxRole = (branch: Branch) => `tildeSandbox:${branch.alias.toLowerCase()}`;
const projectOfRole = (role: string) => /^tilde(?:Read|ReadWrite|Develop|Sandbox):([^~]+)/.exec(role)?.[1];
const textOf = (grants: Grant[]) => String(grants.map(({ role, db }) => `${role}@${db}`).sort());

/** The roles that a project should have, by name. */
function rolesFor(journal: Journal, project: Project, served: Copy[]): Map<string, Grant[]> {
  if (project.stage === 'deleting') return new Map();
  const name = project.name.toLowerCase();
  const live = (branch: Branch) => served.filter((copy) => copy.role === 'live' && copy.branch === branch.id);
  const logins = branchesWithLogins(journal).filter((branch) => branch.project === project.id);
  /** No role writes to a past position, or to a branch that takes merges only. */
  const grants = (copies: Copy[], mayWrite: (branch: Branch) => boolean) =>
    copies.flatMap((copy) => {
      const branch = copy.role === 'past' ? undefined : findBranchById(journal, copy.branch ?? 0);
      return (branch && !branch.mergeOnly && mayWrite(branch) ? writing : reading)(copy);
    });
  return new Map([
    [`tildeRead:${name}`, served.flatMap(reading)],
    [`tildeReadWrite:${name}`, grants(served, () => true)],
    [`tildeDevelop:${name}`, grants(served, isOpen)],
    ...logins.map((branch) => [sandboxRole(branch), grants(live(branch), () => !branch.readOnlyLogin)] as const),
  ]);
}

export class Roles {
  /** Whether the upstream demands a login. Without that there is nothing to keep. */
  readonly needed: boolean;
  /** Why roles and users cannot be kept, if the deployment forbids it. */
  refusal: string | undefined;
  readonly queries: QueryLogins;
  readonly #upstream: Upstream;
  readonly #journal: Journal;
  /** A branch's user has the branch's id after this. */
  readonly #userPrefix: string;
  readonly #turn = new Locks<void>();
  /** What each role upstream grants, as far as that is certain. */
  #known: Map<string, string> | undefined;

  constructor(upstream: Upstream, journal: Journal, installation: string, needed: boolean) {
    this.#upstream = upstream;
    this.#journal = journal;
    this.#userPrefix = `tilde-${installation}-`;
    this.needed = needed;
    this.queries = new QueryLogins({
      prefix: this.#userPrefix,
      create: (login, need) => this.#createUser(login, (need.writes ? writing : reading)(need)),
      drop: (users) => this.#dropUsers(users),
    });
  }

  get available(): boolean {
    return this.needed && this.refusal === undefined;
  }

  #run(command: Document): Promise<Document> {
    return this.#upstream.run('admin', { ...command, writeConcern: MAJORITY });
  }

  /** A router that did not make a change goes by its cache of users for up to 30 seconds more. */
  async #announce(): Promise<void> {
    const tell = (client: MongoClient) =>
      this.#upstream.run('admin', { invalidateUserCache: 1 }, { client }).catch((error: unknown) => {
        if (!isTransient(error)) throw error;
      });
    await Promise.all(this.#upstream.routers().map(tell));
  }

  async #setRole(name: string, roles: Grant[]): Promise<void> {
    const updated = await this.#run({ updateRole: name, roles }).catch(ignoring(Code.roleNotFound));
    if (!updated) await this.#run({ createRole: name, privileges: [], roles }).catch(ignoring(Code.roleExists));
  }

  async #dropRole(name: string): Promise<void> {
    await this.#run({ dropRole: name }).catch(ignoring(Code.roleNotFound));
  }

  async #readRoles(): Promise<Map<string, string>> {
    const { roles } = await this.#upstream.run('admin', { rolesInfo: 1 });
    return new Map((roles as { role: string; roles: Grant[] }[]).map((each) => [each.role, textOf(each.roles)]));
  }

  async #readUsers(): Promise<string[]> {
    const filter = { user: { $regex: `^${this.#userPrefix}` } };
    const { users } = await this.#upstream.run('admin', { usersInfo: 1, filter });
    return (users as { user: string }[]).map(({ user }) => user);
  }

  /** This installation's users, and the roles of these projects. Undefined if the deployment does not show them. */
  async madeFor(projects: string[]): Promise<{ users: string[]; roles: string[] } | undefined> {
    const found = await Promise.all([this.#readUsers(), this.#readRoles()]).catch(ignoring(...FORBIDDEN));
    if (!found) return undefined;
    return {
      users: found[0],
      roles: [...found[1].keys()].filter((role) => projects.includes(projectOfRole(role) ?? '')),
    };
  }

  async remove({ users, roles }: { users: string[]; roles: string[] }): Promise<void> {
    for (const role of roles) await this.#dropRole(role);
    await this.#dropUsers(users);
  }

  /** For the last installation of a deployment. Where roles are forbidden, none was made. */
  async removeShared(): Promise<void> {
    await this.#dropRole(ADMIN_ROLE).catch(ignoring(...FORBIDDEN));
  }

  /** Makes the role for `runCommand`, and so finds out whether roles may be kept at all. */
  async prepare(): Promise<void> {
    if (!this.needed) return;
    try {
      await this.#run({ createRole: ADMIN_ROLE, privileges: [], roles: [] }).catch(ignoring(Code.roleExists));
      await this.review();
    } catch (error) {
      if (!isCode(error, ...FORBIDDEN)) throw error;
      this.refusal = 'The deployment does not let Tilde create users and roles';
    }
  }

  /** Points a project's roles, and those of its sandboxes, at the copies that it serves. Returns those copies. */
  async sync(projectId: number, served: () => Copy[]): Promise<Copy[]> {
    if (!this.available) return served();
    using _turn = await this.#turn.acquire();
    const known = this.#known ?? (await this.#readRoles());
    const project = findProjectById(this.#journal, projectId);
    // Another project may have its name by now.
    if (!project || project.stage === 'deleted') return [];
    const copies = served();
    const wanted = rolesFor(this.#journal, project, copies);
    const changed = [...wanted].filter(([role, grants]) => known.get(role) !== textOf(grants));
    const gone = [...known.keys()].filter(
      (role) => projectOfRole(role) === project.name.toLowerCase() && !wanted.has(role),
    );
    // A command that fails may still have taken effect.
    this.#known = undefined;
    for (const [role, grants] of changed) {
      await this.#setRole(role, grants);
      known.set(role, textOf(grants));
    }
    for (const role of gone) {
      await this.#dropRole(role);
      known.delete(role);
    }
    if (changed.length + gone.length > 0) await this.#announce();
    this.#known = known;
    return copies;
  }

  /** A read-only user has a name of its own, so that no restored journal can let it write. */
  #userOf({ id, readOnlyLogin }: Branch, readOnly = readOnlyLogin === 1): string {
    return `${this.#userPrefix}${id}${readOnly ? '-read' : ''}`;
  }

  /**
   * Replaces any login that the branch has. The password is returned once, and kept nowhere. The role is empty until the
   * next `sync`. The caller holds the branch's lock, and sees to it that its copy is fit for a login.
   */
  async createLogin(branch: Branch, readOnly = false): Promise<Login> {
    const login = { user: this.#userOf(branch, readOnly), password: randomBytes(24).toString('base64url') };
    const role = sandboxRole(branch);
    using _turn = await this.#turn.acquire();
    // Dropping a user also ends its open connections, which a new password would not.
    await this.#dropUsers(branch.login ? [this.#userOf(branch, false), this.#userOf(branch, true)] : []);
    // A role of this name may be left over from an earlier branch, and whoever held it must not get this one.
    this.#known?.delete(role);
    await this.#dropRole(role);
    noteLogin(this.#journal, branch, readOnly);
    await this.#run({ createRole: role, privileges: [], roles: [] });
    this.#known?.set(role, textOf([]));
    await this.#createUser(login, [{ role, db: 'admin' }]);
    return login;
  }

  async #createUser({ user, password }: Login, roles: Grant[]): Promise<void> {
    await this.#run({ createUser: user, pwd: password, roles, mechanisms: ['SCRAM-SHA-256'] });
  }

  /** For a branch that has been deleted. */
  async dropLogin(branch: Branch): Promise<void> {
    if (branch.login && this.available) await this.#dropUsers([this.#userOf(branch)]);
  }

  async #dropUsers(users: string[]): Promise<void> {
    for (const user of users) await this.#run({ dropUser: user }).catch(ignoring(Code.userNotFound));
    if (users.length > 0) await this.#announce();
  }

  /**
   * Drops the users that a crash, an outage or a restore has left without a sandbox or a query, and reads the roles again. The
   * next `sync` then puts right what a late command, or a person, has done to them.
   */
  async review(): Promise<void> {
    if (!this.available) return;
    using _turn = await this.#turn.acquire();
    const users = await this.#readUsers();
    const wanted = new Set([
      ...branchesWithLogins(this.#journal).map((branch) => this.#userOf(branch)),
      ...this.queries.wanted(),
    ]);
    await this.#dropUsers(users.filter((user) => !wanted.has(user)));
    this.#known = await this.#readRoles();
  }
}
