// The image, built from the Dockerfile and run: by buildah in a chroot, and by Docker where there is an engine.
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import getPort from 'get-port';
import { MongoClient } from 'mongodb';
import { GenericContainer, Network, Wait } from 'testcontainers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createClient } from '../../src/surfaces/client/index.ts';
import { startLoad } from '../production/load.ts';
import { createCertificate } from '../support/certificate.ts';
import { startProgram } from '../support/cli.ts';
import { loginUri, SOON, startSecured } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { AUTHORITIES, assembleBase } from './image-base.ts';

const root = path.join(import.meta.dirname, '../..');
const BUILD_MS = 900_000;

/** The default reporter does not show why a test was left out. */
function leaveOut(skip, condition, reason) {
  if (condition) console.warn(reason);
  skip(condition, reason);
}

async function output({ child, ended }) {
  child.stdin.end();
  const { code, stdout, stderr } = await ended;
  if (code !== 0) throw new Error(`It ended with ${code}: ${stdout}${stderr}`);
  return stdout.trim();
}

/** Returns the image's configuration, a container's root, and a way to run a command in that container. */
async function buildImage() {
  const directory = temporaryDirectory();
  const storage = ['--root', `${directory}/storage`, '--runroot', `${directory}/run`, '--storage-driver', 'vfs'];
  const policy = ['--signature-policy', path.join(directory, 'policy.json')];
  fs.writeFileSync(policy[1], JSON.stringify({ default: [{ type: 'insecureAcceptAnything' }] }));
  const start = (...args) => startProgram('buildah', [...storage, ...args], { env: { BUILDAH_ISOLATION: 'chroot' } });
  const buildah = (...args) => output(start(...args));

  const base = await buildah('from', ...policy, 'scratch');
  assembleBase(await buildah('mount', base));
  await buildah('config', '--env', 'PATH=/usr/local/bin:/usr/bin', '--env', `NODE_EXTRA_CA_CERTS=${AUTHORITIES}`, base);
  await buildah('commit', ...policy, '--rm', base, 'localhost/base');
  const [registry, cache] = await Promise.all(
    ['registry', 'cache'].map((name) => output(startProgram('npm', ['config', 'get', name]))),
  );
  await buildah(
    ...[
      'build',
      ...policy,
      '--pull=never',
      '--format',
      'docker',
      '--tag',
      'localhost/tilde',
      '--volume',
      `${cache}:/root/.npm`,
    ],
    ...['--build-arg', 'NODE_IMAGE=localhost/base', '--build-arg', `NPM_CONFIG_REGISTRY=${registry}`, root],
  );
  const { config } = JSON.parse(await buildah('inspect', '--type', 'image', 'localhost/tilde')).Docker;
  const container = await buildah('from', ...policy, '--pull=never', 'localhost/tilde');
  // Given both, buildah picks at random between the image's own volume and one that is mounted over it.
  await buildah('config', '--volume', '/var/lib/tilde-', container);
  return {
    config,
    top: await buildah('mount', container),
    run: (flags, command) => start('run', ...flags, container, '--', ...command),
  };
}

test('an application keeps writing through the image, with logins and TLS, across a failover and a restart', {
  timeout: BUILD_MS,
}, async ({ skip }) => {
  leaveOut(
    skip,
    process.getuid() !== 0,
    'The image was not built: buildah needs root for a chroot. Try `buildah unshare`.',
  );
  const { config, top, run } = await buildImage();
  expect(config).toMatchObject({ User: '1000:1000', Volumes: { '/var/lib/tilde': {} } });

  const certificate = createCertificate('IP:127.0.0.1');
  await using upstream = await startSecured({ members: 3, certificate });
  const [volume, secrets, token] = [temporaryDirectory(), temporaryDirectory(), randomBytes(16).toString('hex')];
  const files = {
    ...{
      'tls.crt': certificate.cert,
      'tls.key': certificate.key,
      'ca.crt': fs.readFileSync(certificate.caFile),
      token,
    },
    upstream: upstream.uri.replace(encodeURIComponent(certificate.caFile), '/etc/tilde/ca.crt'),
  };
  for (const [name, text] of Object.entries(files)) fs.writeFileSync(path.join(secrets, name), text);
  for (const directory of [volume, secrets]) fs.chownSync(directory, 1000, 1000);
  // A chroot shares this machine's network, so the listeners stay on loopback.
  const [listen, admin] = await Promise.all(
    [0, 1].map(async () => `127.0.0.1:${await getPort({ host: '127.0.0.1' })}`),
  );
  const env = {
    ...{ TILDE_LISTEN: listen, TILDE_ADMIN: admin, TILDE_PROJECT: 'shop', TILDE_UPSTREAM_FILE: '/etc/tilde/upstream' },
    ...{
      TILDE_TOKEN_FILE: '/etc/tilde/token',
      TILDE_TLS_CERT: '/etc/tilde/tls.crt',
      TILDE_TLS_KEY: '/etc/tilde/tls.key',
    },
  };
  const flags = [
    ...['--volume', `${volume}:/var/lib/tilde`, '--volume', `${secrets}:/etc/tilde:ro`],
    ...Object.entries(env).flatMap(([name, value]) => ['--env', `${name}=${value}`]),
  ];
  const health = () => output(run(flags, config.Healthcheck.Test.slice(1)));
  /** Returns how to stop it. buildah does not pass signals on, so they go to the pid in the server's log. */
  async function serve() {
    const server = run(flags, [...config.Entrypoint, ...config.Cmd]);
    let log = '';
    server.child.stderr.on('data', (text) => (log += text));
    await server.prints(/Tilde is ready/);
    const pid = await vi.waitUntil(() => Number(/"pid":(\d+)/.exec(log)?.[1]), SOON);
    // It would outlive buildah if the test failed.
    onTestFinished(() => {
      if (server.child.exitCode === null) process.kill(pid, 'SIGKILL');
    });
    expect(fs.statSync(`/proc/${pid}`).uid).toBe(1000);
    return async () => {
      process.kill(pid, 'SIGTERM');
      expect(await server.ended).toMatchObject({ code: 0 });
    };
  }

  let stop = await serve();
  expect(await health()).toBe('ok');
  await upstream.addUser('app', ['tildeReadWrite:shop']);
  await using client = new MongoClient(loginUri(`mongodb://${listen}/?tls=true`, 'app', 'shop~main'), {
    tlsCAFile: certificate.caFile,
  });
  await using load = await startLoad(client);
  await load.advances();
  await (await upstream.primary()).stop('SIGKILL');
  await load.advances();
  await stop();
  stop = await serve();
  await load.advances();

  const api = createClient({ server: `https://${admin}`, token, caFile: certificate.caFile });
  await load.check((name, input) => api[name](input));
  expect(JSON.parse(await output(run(flags, ['tilde', 'verify', '--json'])))).toMatchObject({ ok: true, problems: [] });
  expect(JSON.parse(await output(run(flags, ['tilde', 'doctor', '--json'])))).toMatchObject({ ok: true });
  expect(fs.existsSync(path.join(top, 'app/dist/console/index.html'))).toBe(true);
  await load[Symbol.asyncDispose]();
  await client.close();
  await stop();
  await expect(health()).rejects.toThrow('It ended with 1');
  // Outside the volume there is nothing that this user could have written to.
  const writable = [
    '(',
    '-uid',
    '1000',
    '-o',
    '-perm',
    '-o+w',
    ')',
    '!',
    '-type',
    'l',
    '!',
    '-path',
    `${top}/var/lib/tilde`,
  ];
  expect(await output(startProgram('find', [top, ...writable]))).toBe('');
  console.info(`${load.done.orders} inserts and ${load.done.transfers} transactions, each once and without an error.`);
});

test('the image runs under Docker', { timeout: BUILD_MS }, async ({ skip }) => {
  leaveOut(
    skip,
    !process.env.TILDE_TEST_DOCKER,
    'The image was not run under Docker. Where an engine runs, set TILDE_TEST_DOCKER=1.',
  );
  const image = await GenericContainer.fromDockerfile(root).build();
  await using network = await new Network().start();
  await using mongo = await new GenericContainer('mongo:8.0')
    .withNetwork(network)
    .withNetworkAliases('mongo')
    .withCommand(['--replSet', 'rs0', '--bind_ip_all'])
    .withWaitStrategy(Wait.forLogMessage('Waiting for connections'))
    .start();
  await mongo.exec(['mongosh', '--eval', "rs.initiate({_id: 'rs0', members: [{_id: 0, host: 'mongo:27017'}]})"]);
  await using tilde = await image
    .withNetwork(network)
    .withEnvironment({
      TILDE_UPSTREAM: 'mongodb://mongo:27017/?replicaSet=rs0',
      TILDE_PROJECT: 'shop',
      TILDE_ALLOW_UNAUTHENTICATED: 'true',
    })
    .withExposedPorts(27018)
    .withWaitStrategy(Wait.forHealthCheck())
    .start();
  await using client = new MongoClient(`mongodb://${tilde.getHost()}:${tilde.getMappedPort(27018)}`);
  await client.db('shop~main').collection('c').insertOne({ _id: 1 });
  expect(await tilde.exec(['tilde', 'branch', 'create', 'shop~fix'])).toMatchObject({ exitCode: 0 });
  expect(await client.db('shop~fix').collection('c').findOne()).toEqual({ _id: 1 });
  expect(await tilde.exec(['tilde', 'verify'])).toMatchObject({ exitCode: 0 });
});
