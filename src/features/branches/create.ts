import { randomBytes } from 'node:crypto';
import type { Task } from '../../base/async/task.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import { checkAliasLength, checkName, parseAlias } from '../../base/refs/reference.ts';
import { bringLive, checkout } from '../../copies/checkout.ts';
import type { Parts } from '../../copies/parts.ts';
import { type Branch, branchNamed, findBranch, MAIN, reload } from '../../history/branches.ts';
import { type Fork, forkBranch } from '../../history/branching/fork.ts';
import { findProject, projectNamed } from '../../history/projects.ts';
import { expiryIn, expiryUnder } from './expiry.ts';
import { branchOf, checkSameProject, type Locator, locate, projectOf } from './locate.ts';
import { deleteBranch } from './remove.ts';
import { besideBranch } from './short-references.ts';

interface BranchRequest {
  alias: string;
  from?: string | undefined;
  empty?: boolean | undefined;
  ttl?: string | undefined;
  actor?: string | undefined;
  ifNotExists?: boolean | undefined;
}

interface SandboxRequest {
  project: string;
  from?: string | undefined;
  name?: string | undefined;
  ttl: string;
  ifNotExists?: boolean | undefined;
}

async function fork(
  parts: Locator,
  project: string,
  from: string | undefined,
  fields: Omit<Fork, 'parent' | 'lsn' | 'frozen'>,
) {
  const main = branchNamed(parts.journal, { project, branch: MAIN });
  checkAliasLength(`${project}~${fields.name}`);
  const { branch: parent, at, position } = await locate(parts, besideBranch(parts, main, from ?? main.alias));
  checkSameProject(main, parent);
  const expiresAt = fields.sandbox
    ? expiryUnder(parts.history, parent, fields.expiresAt ?? Infinity)
    : (fields.expiresAt ?? null);
  return forkBranch(parts.history, { ...fields, expiresAt, parent, lsn: position.lsn, frozen: at.kind !== 'head' });
}

export async function createBranch(
  parts: Locator,
  { alias, from, empty, ttl, actor, ifNotExists }: BranchRequest,
): Promise<{ branch: Branch; created: boolean }> {
  const { journal, history } = parts;
  const { project, branch: name } = parseAlias(alias);
  if (!alias.includes('~') && !findProject(journal, project)) {
    const message = `${project} is no project, and a branch's name needs one.`;
    throw new TildeError('NOT_FOUND', message, `Write PROJECT~${project}.`);
  }
  try {
    const existing = findBranch(journal, projectNamed(journal, project).id, name);
    if (existing && ifNotExists) return { branch: existing, created: false };
    const expiresAt = ttl === undefined ? null : expiryIn(history, ttl);
    return { branch: await fork(parts, project, from, { name, actor, empty, expiresAt }), created: true };
  } catch (error) {
    if (!ifNotExists || !hasCode(error, 'ALREADY_EXISTS')) throw error;
    return { branch: branchOf(parts, alias), created: false };
  }
}

async function newSandbox(parts: Parts, { project, from, name: given, ttl }: SandboxRequest, task: Task) {
  const { journal, history, roles, locks } = parts;
  const name = given === undefined ? `sb-${randomBytes(4).toString('hex')}` : checkName('branch', given);
  const fields = { name, sandbox: true, expiresAt: expiryIn(history, ttl) };
  const branch = await fork(parts, checkName('project', project), from, fields);
  try {
    using _lock = await locks.branch.acquire(branch.id);
    const login = roles.available ? await roles.createLogin(reload(journal, branch)) : undefined;
    await bringLive(parts, branch, task);
    const warnings = roles.refusal
      ? [`${roles.refusal}. This URI has no user, so add one that may reach the sandbox.`]
      : [];
    return { branch, login, warnings, created: true };
  } catch (error) {
    // If the deletion fails too, the sandbox still expires.
    await deleteBranch(parts, branch).catch(() => {});
    throw error;
  }
}

/**
 * The sandbox is live when this returns. A new one has a login wherever Tilde may create users. One that exists keeps
 * its login and its expiry, since someone may be working in it.
 */
export async function createSandbox(parts: Parts, request: SandboxRequest, task: Task) {
  const { project, name, ifNotExists } = request;
  if (!ifNotExists) return await newSandbox(parts, request, task);
  if (name === undefined)
    throw new TildeError('INVALID_ARGUMENT', '--if-not-exists needs a name to look for.', 'Give --name too.');
  const find = () => findBranch(parts.journal, projectOf(parts, project).id, checkName('branch', name));
  try {
    if (!find()) return await newSandbox(parts, request, task);
  } catch (error) {
    if (!hasCode(error, 'ALREADY_EXISTS')) throw error;
  }
  const branch = branchOf(parts, `${project.trim()}~${name.trim()}`);
  if (!branch.sandbox)
    throw new TildeError('ALREADY_EXISTS', `${branch.alias} exists, and is no sandbox.`, 'Choose another name.');
  await checkout(parts, branch, task);
  const warnings = reload(parts.journal, branch).login
    ? [
        `Its password was shown once, so this URI has no user. To replace it, run: tilde branch credentials ${branch.alias}`,
      ]
    : [];
  return { branch, login: undefined, warnings, created: false };
}
