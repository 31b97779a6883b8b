// A grant on `shop` does not cover a physical name, so Tilde keeps roles upstream that follow the working copies.
import { randomBytes } from 'node:crypto';
import type { Document, MongoClient } from 'mongodb';
import { Locks } from '../base/async/locks.ts';
import { type Branch, branchById } from '../history/branches.ts';
import type { Journal } from '../history/journal/journal.ts';
import { type Project, projectById } from '../history/projects.ts';
import type { Upstream } from '../upstream/connection.ts';
import { MAJORITY } from '../upstream/documents.ts';
import { Code, ignoring, isCode, isTransient } from '../upstream/errors.ts';
import { type Copy, copiesOf } from './copy.ts';

const ADMIN_ROLE = 'tildeAdmin';

const grants = (db: string, ...roles: string[]) => roles.map((role) => ({ role, db }));
/** Migrations need `collMod` and `dropDatabase`, which `readWrite` lacks. */
const writing = ({ database }: Copy) => grants(database, 'readWrite', 'dbAdmin');
const SANDBOX_ROLE = 'tildeSandbox:';
const sandboxRole = (branch: Branch) => SANDBOX_ROLE + branch.alias.toLowerCase();

export interface Login {
  user: string;
  password: string;
}

export class Roles {
  /** Whether the upstream demands a login. Without that there is nothing to keep. */
  readonly needed: boolean;
  /** Why roles and users cannot be kept, if the deployment forbids it. */
  refusal: string | undefined;
  readonly #upstream: Upstream;
  readonly #journal: Journal;
  /** A sandbox's user has its branch's id after this. */
  readonly #userPrefix: string;
  readonly #turns = new Locks<number>();

  constructor(upstream: Upstream, journal: Journal, installation: string, needed: boolean) {
    this.#upstream = upstream;
    this.#journal = journal;
    this.#userPrefix = `tilde-${installation}-`;
    this.needed = needed;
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

  async #setRole(name: string, roles: Document[]): Promise<void> {
    const updated = await this.#run({ updateRole: name, roles }).catch(ignoring(Code.roleNotFound));
    if (!updated) await this.#run({ createRole: name, privileges: [], roles }).catch(ignoring(Code.roleExists));
  }

  async #dropRole(name: string): Promise<void> {
    await this.#run({ dropRole: name }).catch(ignoring(Code.roleNotFound));
  }

  /** Makes the role for `runCommand`, and so finds out whether roles may be kept at all. */
  async prepare(): Promise<void> {
    if (!this.needed) return;
    try {
      await this.#run({ createRole: ADMIN_ROLE, privileges: [], roles: [] }).catch(ignoring(Code.roleExists));
      await this.#dropStrays();
    } catch (error) {
      if (!isCode(error, Code.unauthorized, Code.notAllowedOnAtlas, Code.commandNotSupported)) throw error;
      this.refusal = 'The deployment does not let Tilde create users and roles';
    }
  }

  /** Points a project's roles, and those of these branches' own users, at the copies that they have now. */
  async sync(projectId: number, ...branches: number[]): Promise<void> {
    if (!this.available) return;
    using _turn = await this.#turns.acquire(projectId);
    const name = projectById(this.#journal, projectId).name.toLowerCase();
    const served = copiesOf(this.#journal, projectId).filter(({ role }) => ['settling', 'live', 'past'].includes(role));
    const reading = ({ database }: Copy) => grants(database, 'read');
    await this.#setRole(`tildeRead:${name}`, served.flatMap(reading));
    await this.#setRole(
      `tildeReadWrite:${name}`,
      served.flatMap((copy) => (copy.role === 'past' ? reading : writing)(copy)),
    );
    for (const branch of branches.map((id) => branchById(this.#journal, id))) {
      const own = served.filter((copy) => copy.branch === branch.id && copy.role !== 'past');
      if (branch.login && !branch.deleted) await this.#setRole(sandboxRole(branch), own.flatMap(writing));
    }
    await this.#announce();
  }

  /** The password is returned once, and kept nowhere. */
  async createLogin(branch: Branch): Promise<Login> {
    const login = { user: this.#userPrefix + branch.id, password: randomBytes(24).toString('base64url') };
    // A role of this name can only be left over from an earlier branch, and whoever held it must not get this one.
    await this.dropLogin(branch);
    await this.sync(branch.project, branch.id);
    await this.#run({
      createUser: login.user,
      pwd: login.password,
      roles: [sandboxRole(branch)],
      mechanisms: ['SCRAM-SHA-256'],
    });
    return login;
  }

  async dropLogin(branch: Branch): Promise<void> {
    if (!branch.login || !this.available) return;
    await this.#run({ dropUser: this.#userPrefix + branch.id }).catch(ignoring(Code.userNotFound));
    await this.#dropRole(sandboxRole(branch));
    await this.#announce();
  }

  /** After a restore, the deployment may have the users of sandboxes that the journal never knew. */
  async #dropStrays(): Promise<void> {
    const known = this.#journal.column<number>('SELECT id FROM branches WHERE login = 1 AND deleted = 0');
    const filter = { user: { $regex: `^${this.#userPrefix}`, $nin: known.map((id) => this.#userPrefix + id) } };
    const { users } = await this.#upstream.run('admin', { usersInfo: 1, filter });
    for (const { user, roles } of users as { user: string; roles: { role: string }[] }[]) {
      await this.#run({ dropUser: user }).catch(ignoring(Code.userNotFound));
      for (const { role } of roles) if (role.startsWith(SANDBOX_ROLE)) await this.#dropRole(role);
    }
  }

  async dropProject({ name }: Project): Promise<void> {
    if (!this.available) return;
    for (const kind of ['tildeRead', 'tildeReadWrite']) await this.#dropRole(`${kind}:${name.toLowerCase()}`);
    await this.#announce();
  }
}
