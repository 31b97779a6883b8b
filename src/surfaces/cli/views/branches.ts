import type { OutputOf } from '../../../operations/table/index.ts';
import { count, fields, inSeconds, moment, say, section, table, verdict, warning, writeBackFlag } from './layout.ts';
import { lagOf } from './projects.ts';
import type { Views } from './view.ts';

type Branch = OutputOf<'checkout'>;
type Status = OutputOf<'status'>;

const origin = ({ parent, base }: Branch) => parent && `${parent}:${base}`;
const expiry = ({ expiresAt }: Branch) => (expiresAt ? ` It expires at ${moment(expiresAt)}.` : '');

const traits = (branch: Branch) =>
  [
    branch.database && 'live',
    branch.sandbox && 'sandbox',
    branch.protected && 'protected',
    branch.mergeOnly && 'merge-only',
  ]
    .filter(Boolean)
    .join(', ') || null;

const created = (branch: OutputOf<'branch.create'>) =>
  branch.created
    ? [say`Created ${branch.alias} from ${origin(branch)}.${expiry(branch)}`, say`Connect to ${branch.uri}`]
    : [say`${branch.alias} exists. Connect to ${branch.uri}`];

function pauseWarning({ alias, operation, plan, undoes, documents, writeBack }: Status['paused'][number]): string {
  const command = plan === null ? `op undo ${undoes}` : `merge apply ${plan}`;
  const next = `To go on: tilde ${command}${writeBackFlag(writeBack)}`;
  return warning(`Operation ${operation} is paused on ${alias}, after ${count(documents, 'document')}. ${next}`);
}

const branchStatus = (branch: Extract<Status, Branch>) => [
  ...fields({
    branch: branch.alias,
    uri: branch.uri,
    head: branch.head,
    forkedFrom: origin(branch),
    workingCopy: branch.database ?? 'none until its next command',
    ...(branch.pending > 0 && { collectionsToLoad: branch.pending }),
    capture: verdict(branch.capture),
    ...(branch.following && { follows: branch.following.source, lag: lagOf(branch.following) }),
    problem: branch.problem,
    actor: branch.actor,
    state: traits(branch),
    created: moment(branch.createdAt),
    expires: moment(branch.expiresAt),
    reclaimedBelow: branch.floor || null,
  }),
  ...section(
    'Gaps',
    table(branch.gaps.map((gap) => ({ ...gap, collection: gap.collection ?? '(all)', to: gap.to ?? 'open' }))),
  ),
  ...section('Discarded by resets', table(branch.discarded)),
  ...branch.paused.map(pauseWarning),
];

const serverStatus = ({
  live,
  sources,
  paused,
  unowned,
  lagSeconds,
  capture,
  proxy,
  problem,
  ...server
}: Exclude<Status, Branch>) => [
  ...fields({
    ...server,
    capture: verdict(capture),
    proxy: verdict(proxy),
    problem,
    lag: inSeconds(lagSeconds),
  }),
  ...section('Live branches', table(live.map((branch) => ({ ...branch, capture: verdict(branch.capture) })))),
  ...section(
    'Sources',
    table(sources.map((each) => ({ project: each.project, follows: each.source, lag: lagOf(each) }))),
  ),
  ...paused.map(pauseWarning),
  ...unowned.map(({ name, fix }) => warning(`No running server owns project ${name}. ${fix}`)),
];

export const branchViews: Views = {
  'branch.create': created,
  'branch.list': ({ branches }) =>
    table(
      branches.map((branch) => ({
        alias: branch.alias,
        head: branch.head,
        forkedFrom: origin(branch),
        state: traits(branch),
        created: moment(branch.createdAt),
        expires: moment(branch.expiresAt),
      })),
    ),
  'branch.delete': ({ alias, deleted }) => [deleted ? say`Deleted ${alias}.` : say`There is no ${alias}.`],
  'branch.protect': ({ alias, mergeOnly, warnings }) => [
    say`${alias} is protected${mergeOnly ? ', and takes merges only' : ''}.`,
    ...warnings.map(warning),
  ],
  'branch.unprotect': ({ alias }) => [say`${alias} is no longer protected.`],
  checkout: ({ alias, uri }) => [say`${alias} is live. Connect to ${uri}`],
  release: ({ alias }) => [say`${alias} is released. Its next command checks it out again.`],
  status: (status) => ('alias' in status ? branchStatus(status) : serverStatus(status)),
  'sandbox.create': (sandbox) => [...created(sandbox), ...sandbox.warnings.map(warning)],
  'sandbox.extend': ({ alias, expiresAt }) => [say`${alias} expires at ${moment(expiresAt)}.`],
  'sandbox.keep': ({ alias }) => [say`${alias} no longer expires.`],
  'sandbox.sweep': ({ deleted, kept }) => [
    ...(deleted.length + kept.length === 0 ? ['No branch has expired.'] : []),
    ...deleted.map((alias) => say`Deleted ${alias}.`),
    ...kept.map(({ alias, reason }) => say`Kept ${alias}: ${reason}`),
  ],
};
