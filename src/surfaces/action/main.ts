// The action's step. It gives an open pull request its branch, and removes that of a closed one.
import { hasCode, TildeError, toTildeError } from '../../base/errors.ts';
import { projectIn } from '../../base/refs/project.ts';
import { checkVariableName } from '../../base/state/given-file.ts';
import { withAuthority } from '../client/authority.ts';
import { deleteFamily, isDisposable } from '../testing/family.ts';
import { findComment, writeComment } from './comment.ts';
import { input, isOn, pullRequest, reporting, required, store, tell } from './runner.ts';
import { branchAt, send, serverOptions, unlessMissing } from './server.ts';

const REMOVED = '\n\nThe pull request has closed, and its branch is removed.';

await reporting('error', async () => {
  tell('add-mask', required('token'));
  const { number, closed } = pullRequest();
  const project = projectIn(required('from'));
  const name = input('name') ?? `pr-${number}`;
  await (closed ? remove(`${project}~${name}`) : provide(project, name));
});

async function provide(project: string, name: string): Promise<void> {
  const [alias, ttl, fresh] = [`${project}~${name}`, required('ttl'), isOn('fresh')];
  const variable = checkVariableName(required('env'));
  // Otherwise a bad value would show only when the job ends.
  isOn('comment');
  const old = await branchAt(alias);
  if (old && !isDisposable(old)) {
    const message = `${alias} is a branch that someone keeps.`;
    throw new TildeError('ALREADY_EXISTS', message, 'Delete it, or give the action another `name`.');
  }
  if (old) {
    // This comes first, so that a bad time to live is refused while the old branch is still there.
    const isAlive = await unlessMissing(send('sandbox.extend', { alias, ttl }));
    if (fresh || !isAlive) await deleteFamily(send, old.alias);
  }
  const box = await send('sandbox.create', { project, name, from: required('from'), ttl, ifNotExists: true });
  if (box.created) for (const warning of box.warnings) tell('warning', warning);
  // The warning about an existing sandbox is that its password was shown only once.
  const needsLogin = !box.created && box.warnings.length > 0;
  const uri = withAuthority((needsLogin ? await send('branch.credentials', { alias }) : box).uri, serverOptions());

  const password = /^mongodb:\/\/[^:/@]+:([^@/]+)@/.exec(uri)?.[1];
  if (password) tell('add-mask', password);
  store('ENV', variable, uri);
  store('OUTPUT', 'uri', uri);
  for (const file of ['OUTPUT', 'STATE'] as const) store(file, 'alias', box.alias);
  store('STATE', 'createdAt', box.createdAt);
  console.log(`${variable} now leads to ${box.alias}.`);
}

async function remove(alias: string): Promise<void> {
  const branch = await branchAt(alias);
  if (branch && !isDisposable(branch)) return tell('notice', `${alias} stays, since someone keeps it.`);
  try {
    if (branch) await deleteFamily(send, branch.alias);
  } catch (error) {
    if (!hasCode(error, 'IN_USE')) throw error;
    return tell('notice', `${alias} stays. ${toTildeError(error).message}`);
  }
  console.log(`${alias} is removed.`);
  await reporting('warning', async () => {
    const comment = isOn('comment') && (await findComment(alias));
    if (comment && !comment.body.endsWith(REMOVED)) await writeComment(comment.body + REMOVED, comment);
  });
}
