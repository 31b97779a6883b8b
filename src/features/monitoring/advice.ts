// The fixes that differ on Atlas, which forbids the commands that others would use.
import type { Upstream } from '../../upstream/connection.ts';
import { Code, isCode } from '../../upstream/errors.ts';

const SELF_MANAGED = {
  seeOplog: "Check each replica set's window with rs.printReplicationInfo().",
  enlargeOplog: 'Enlarge it with replSetResizeOplog, or set minRetentionHours.',
  allowUsers: 'Grant userAdminAnyDatabase where the deployment allows it.',
};

const ATLAS: typeof SELF_MANAGED = {
  seeOplog: "Check the Replication Oplog Window among the Atlas cluster's metrics.",
  enlargeOplog:
    "Set a minimum oplog window in the Atlas cluster's additional settings. That takes a dedicated cluster.",
  allowUsers: 'Only Atlas itself can make users there. Give clients readWriteAnyDatabase in its Database Access.',
};

export async function adviceFor(upstream: Upstream): Promise<typeof SELF_MANAGED> {
  // Only Atlas knows this command, and only Atlas refuses with that code.
  const isAtlas = await upstream.run('admin', { atlasVersion: 1 }).then(
    () => true,
    (error: unknown) => isCode(error, Code.notAllowedOnAtlas),
  );
  return isAtlas || upstream.hosts.some((host) => /\.mongodb(?:gov)?\.net:\d+$/.test(host)) ? ATLAS : SELF_MANAGED;
}
