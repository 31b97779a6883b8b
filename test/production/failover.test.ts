// Three members that demand a login and TLS. Applications go on through each kind of failover.
import { MongoClient } from 'mongodb';
import { expect, test } from 'vitest';
import { createCertificate } from '../support/certificate.ts';
import { loginUri, SOON, startSecured } from '../support/secured.ts';
import { startTilde } from '../support/tilde.ts';
import { startLoad } from './load.ts';

test('through a step-down, a killed primary and a frozen one, nothing fails, is lost or is doubled', async () => {
  await using upstream = await startSecured({ members: 3, certificate: createCertificate('IP:127.0.0.1') });
  await using tilde = await startTilde({ upstream: upstream.uri });
  const main = await tilde.project();
  await upstream.addUser('app', [`tildeReadWrite:${main.split('~')[0]}`]);
  await using client = new MongoClient(loginUri(tilde.uri, 'app', main));
  await using load = await startLoad(client);
  async function goesOn() {
    await load.advances();
    const { alias } = await tilde.run('sandbox.create', { project: main.split('~')[0] });
    await tilde.run('branch.delete', { alias });
    expect((await fetch(`${tilde.adminUrl}/readyz`)).status).toBe(200);
  }
  await goesOn();

  await upstream.root.db('admin').command({ replSetStepDown: 6, secondaryCatchUpPeriodSecs: 5 });
  await goesOn();

  const killed = await upstream.primary();
  await killed.stop('SIGKILL');
  await goesOn();
  await killed.start();
  await upstream.replicated();

  const frozen = await upstream.primary();
  process.kill(frozen.pid, 'SIGSTOP');
  await goesOn();
  process.kill(frozen.pid, 'SIGCONT');
  await goesOn();

  await load.check((name, input) => tilde.run(name, input));
  await expect.poll(() => tilde.run('status', { alias: main }), SOON).toMatchObject({ capture: 'ok', gaps: [] });
  expect((await tilde.run('verify')).problems).toEqual([]);
}, 240_000);
