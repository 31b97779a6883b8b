import { META_DATABASE } from '../../base/database-names.ts';
import { TildeError } from '../../base/errors.ts';
import { planUninstall, type Removal, uninstall } from '../../features/uninstall/uninstall.ts';
import { LOCAL_STORE, STORE_PREFIX } from '../../history/store/installed.ts';
import { openSite } from '../../server/stopped-site.ts';
import { explain } from '../../upstream/errors.ts';
import { withProgress } from './progress.ts';
import { readSettings, type ServeOptions } from './settings.ts';
import { UsageError } from './usage.ts';
import { count, say, section, warning } from './views/layout.ts';
import { canPrompt, confirmOrCancel, indentedJson, print, safe } from './views/terminal.ts';

type Options = ServeOptions & { json?: boolean; dryRun?: boolean; yes?: boolean; server?: string };
type Report = Removal & { dryRun: boolean; upstream: string; stateDir: string; store: string | null };

function branchLine({ alias, database, protected: isProtected }: Removal['branches'][number]): string {
  return say`${alias}${isProtected ? ' (protected)' : ''}  ${database ?? 'has no working copy'}`;
}

function linesOf(report: Report, done: boolean): string[] {
  const { upstream, stateDir, store, databases, users, roles, records, kept } = report;
  const shared = report.last ? [`${META_DATABASE} and the role tildeAdmin, since no other installation uses them`] : [];
  const removed = [
    ...(databases.length > 0 ? [`${count(databases.length, 'database')}, the working copies and spares`] : []),
    ...(users.length > 0 ? [say`The users ${users.join(', ')}`] : []),
    ...(roles.length > 0 ? [say`The roles ${roles.join(', ')}, also from the users that have them`] : []),
    ...(records > 0 ? [`${count(records, 'record')} in ${META_DATABASE}, such as claims and sealed secrets`] : []),
    ...shared,
  ];
  const verb = done ? 'Uninstalled Tilde from' : 'This would uninstall Tilde from';
  return [
    report.found
      ? say`${verb} ${upstream}`
      : say`${upstream} has nothing of this installation. It is uninstalled already, or --upstream is wrong.`,
    ...section(`Branches whose data ${done ? 'has left' : 'would leave'} MongoDB`, report.branches.map(branchLine)),
    ...section(done ? 'Removed' : 'To remove', removed),
    ...section(`${done ? 'Put' : 'To put'} back on adopted databases`, report.repairs.map(safe)),
    ...section('What stays', [
      ...kept.adopted.map((name) => say`The adopted database ${name}, with its data`),
      ...kept.orphans.map((name) => say`The database ${name}, which a restore left without a branch`),
      ...kept.installations.map((id) => say`The installation ${id}, and what it needs`),
      say`The state directory ${stateDir}, with the history. \`tilde restore\` can serve that again.`,
      ...(store ? [say`The store ${store}`] : []),
    ]),
    ...report.warnings.map(warning),
  ];
}

export async function runUninstall(options: Options): Promise<void> {
  if (options.server) throw new UsageError('uninstall takes no --server.', "Run it on the server's --state-dir.");
  const { stateDir, upstream } = readSettings(options).settings;
  try {
    await using site = await openSite(stateDir, upstream);
    const { journal } = site.history;
    const label = journal.meta<string>('store') ?? LOCAL_STORE;
    const store = label === LOCAL_STORE ? null : `${label}, under ${journal.meta<string>(STORE_PREFIX)}`;
    const about = { dryRun: options.dryRun ?? false, upstream: site.upstream.shown, stateDir, store };
    const show = (report: Report) => print(options.json ? indentedJson(report) : linesOf(report, !about.dryRun));
    if (about.dryRun) return await show({ ...(await planUninstall(site)), ...about });
    if (!options.yes) {
      console.error(linesOf({ ...(await planUninstall(site)), ...about }, false).join('\n'));
      if (!canPrompt()) throw new TildeError('CONFIRMATION_REQUIRED', 'Nothing was changed.', 'Add --yes to go ahead.');
      await confirmOrCancel('Uninstall?');
    }
    await show({ ...(await withProgress((progress) => uninstall(site, progress))), ...about });
  } catch (error) {
    throw explain(error);
  }
}
