// The settings of `tilde serve`. A flag wins over its variable, and that over the file. An empty variable is an unset one.
import { isDeepStrictEqual } from 'node:util';
import type { Address } from '../../base/address.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { MONGO_URI } from '../../base/refs/mongo-uri.ts';
import { checkName, parseReference } from '../../base/refs/reference.ts';
import { parseDurationMs } from '../../base/refs/units.ts';
import {
  type ClusterSettings,
  DEFAULT_IDLE_MS,
  DEFAULT_MAX_COPIES,
  type MemberSettings,
  type Settings,
} from '../../base/settings.ts';
import { stateDirectory } from '../../base/state/directory.ts';
import { absolutePath, readGivenFile, readSecret, readVariable } from '../../base/state/given-file.ts';
import { checkToken } from '../../base/state/token.ts';
import { type Configured, type Flag, readConfigFile } from './config-file.ts';
import { kebabCase, UsageError } from './usage.ts';

const LOG_LEVELS = ['trace', 'debug', 'info', 'warn', 'error', 'silent'];
const MAX_PORT = 65_535;

export const serveFlags = {
  config: { value: 'file', help: 'Read settings from this YAML file. A variable wins over it, and a flag over both' },
  upstream: { value: 'uri', help: 'The MongoDB to serve; an embedded one in the state directory by default' },
  upstreamFile: { value: 'file', help: 'Read --upstream from this file' },
  listen: { value: 'host:port', help: 'Where drivers connect', fallback: '127.0.0.1:27018' },
  admin: { value: 'host:port', help: 'Where the API, the console and metrics are', fallback: '127.0.0.1:27080' },
  advertise: { value: 'host:port', help: 'The address to print in URIs, behind a port mapping' },
  replicaSet: { help: "Answer as the upstream's replica set: --listen's port and the next ones lead to its members" },
  project: { value: 'name', help: 'Create this project if it is missing', list: true },
  map: { value: 'db=alias', help: 'Serve a branch under a plain database name', list: true },
  barrier: { help: 'Acknowledge a write only once it is in the journal' },
  anonymous: { help: 'Do not record who made each write' },
  allowUnauthenticated: { help: 'Listen beyond loopback although the upstream asks for no login' },
  allowUntestedMongodb: { help: 'Serve, or import from, a major version of MongoDB that is newer than those tested' },
  tokenFile: { value: 'file', help: 'Read the admin token from this file, in place of TILDE_TOKEN' },
  metricsTokenFile: {
    value: 'file',
    help: 'Read the token for /metrics from this file, in place of TILDE_METRICS_TOKEN',
  },
  tlsCert: { value: 'file', help: 'A PEM certificate for both listeners, read again when it changes' },
  tlsKey: { value: 'file', help: "The certificate's PEM key" },
  store: { value: 'url', help: 'Where chunks are kept; cas/ in the state directory by default' },
  cluster: { value: 'name', help: 'Be a node of this cluster, whose servers share one --store and one TILDE_TOKEN' },
  advertiseAdmin: { value: 'url', help: "The URL at which the cluster's other nodes reach --admin" },
  maxCopies: { value: 'n', help: 'The most working copies, of all projects', fallback: String(DEFAULT_MAX_COPIES) },
  idle: {
    value: 'duration',
    help: 'Release a working copy after this long unused',
    fallback: `${DEFAULT_IDLE_MS / 60_000}m`,
  },
  logLevel: { value: 'level', help: `One of ${LOG_LEVELS.join(', ')}`, fallback: 'info' },
} satisfies Record<string, Flag>;

const { project: _project, store: _store, maxCopies: _maxCopies, idle: _idle, ...proxyFlags } = serveFlags;

/** A router takes no notice of the others in a file or a variable, so that it can share them with its servers. */
export const routeFlags = {
  ...proxyFlags,
  upstream: { value: 'uri', help: 'The MongoDB that the cluster serves' },
  cluster: { value: 'name', help: 'The cluster whose branches to serve' },
} satisfies Record<string, Flag>;

type Name = keyof typeof serveFlags;
export type ServeOptions = Partial<Record<Name, string | string[] | boolean>> & { stateDir?: string };

export const variableOf = (name: string): string => `TILDE_${kebabCase(name).replaceAll('-', '_').toUpperCase()}`;

function readConfigured(options: ServeOptions, env: NodeJS.ProcessEnv): Configured {
  const { config: _, ...flags } = serveFlags;
  const file = options.config ?? readVariable(variableOf('config'), env);
  if (file === undefined) return new Map();
  return readConfigFile(String(file), { ...flags, stateDir: { value: 'dir', help: '' } });
}

export function readSettings(options: ServeOptions, env = process.env): { settings: Settings; logLevel: string } {
  const configured = readConfigured(options, env);
  /** Parses a setting, and names the flag, the variable or the line that held a bad value. */
  function read<Value>(name: Name, parse: (text: string) => Value): Value[] {
    const { list, fallback }: Flag = serveFlags[name];
    const given = options[name] ?? readVariable(variableOf(name), env);
    const inFile = given === undefined ? configured.get(name) : undefined;
    const texts = [given ?? inFile?.texts ?? fallback ?? []].flat().map(String);
    try {
      return (list ? texts.flatMap((text) => text.match(/[^\s,][^,\n]*/g) ?? []) : texts).map((text) =>
        parse(text.trim()),
      );
    } catch (error) {
      if (!(error instanceof TildeError)) throw error;
      const source = inFile?.source ?? (options[name] === undefined ? variableOf(name) : `--${kebabCase(name)}`);
      throw new UsageError(`${source}: ${error.message}`, error.hint);
    }
  }
  const one = <Value>(name: Name, parse: (text: string) => Value) => read(name, parse)[0] as Value;
  const optional = <Value>(name: Name, parse: (text: string) => Value): Value | undefined => read(name, parse)[0];
  function secret(name: 'upstream' | 'token' | 'metricsToken'): string | undefined {
    const file = options[`${name}File`];
    if (file) return readGivenFile(String(file), `--${kebabCase(name)}-file`);
    return readSecret(variableOf(name), env) ?? configuredSecret(configured, name);
  }

  if (options.upstream && options.upstreamFile)
    throw new UsageError('--upstream is given twice.', 'Drop --upstream-file.');
  const upstream = options.upstream === undefined ? secret('upstream') : String(options.upstream).trim();
  const [token, metricsToken] = [secret('token'), secret('metricsToken')].map((text) => text && checkToken(text));
  const [certFile, keyFile] = [optional('tlsCert', absolutePath), optional('tlsKey', absolutePath)];
  if (!certFile !== !keyFile) {
    throw new UsageError('TLS needs both --tls-cert and --tls-key.', 'If one file holds both, name it twice.');
  }
  const cluster = optional('cluster', parseClusterName);
  const advertiseAdmin = optional('advertiseAdmin', (text) => parseAdminUrl(text, certFile ? 'https' : 'http'));
  if (advertiseAdmin && !cluster) throw new UsageError('--advertise-admin is for a cluster.', 'Give --cluster too.');
  const settings: Settings = {
    upstream: upstream === undefined ? undefined : checkUpstream(upstream),
    listen: one('listen', parseAddress),
    admin: one('admin', parseAddress),
    advertise: optional('advertise', parseAddress),
    replicaSet: optional('replicaSet', parseSwitch),
    stateDir: stateDirectory(
      options.stateDir ?? readVariable('TILDE_STATE_DIR', env) ?? configured.get('stateDir')?.texts[0],
      env,
    ),
    projects: read('project', (name) => checkName('project', name)),
    maps: checkDistinct(read('map', parseMap)),
    barrier: optional('barrier', parseSwitch) ?? false,
    anonymous: optional('anonymous', parseSwitch) ?? false,
    allowUnauthenticated: optional('allowUnauthenticated', parseSwitch) ?? false,
    allowUntestedMongodb: optional('allowUntestedMongodb', parseSwitch) ?? false,
    token,
    metricsToken,
    tls: certFile && keyFile ? { certFile, keyFile } : undefined,
    store: optional('store', String),
    cluster: cluster === undefined ? undefined : { name: cluster, advertiseAdmin },
    maxCopies: one('maxCopies', parseCount),
    idleMs: one('idle', parseDurationMs),
  };
  return { settings, logLevel: one('logLevel', parseLevel) };
}

export function clusterSettings(settings: Settings): ClusterSettings {
  const { cluster, upstream, token } = settings;
  if (!cluster) throw new UsageError('A router needs --cluster.', 'Give the name that its servers were started with.');
  if (!upstream)
    throw new UsageError(
      'A cluster needs --upstream.',
      'Its nodes meet in one MongoDB, so it cannot be the embedded one.',
    );
  if (token) return { ...settings, cluster, upstream, token };
  const hint = 'Give every node the same one. `openssl rand -hex 32` makes a good one.';
  throw new UsageError('A cluster needs TILDE_TOKEN, by which its nodes know one another.', hint);
}

export function memberSettings(settings: Settings): MemberSettings {
  const { store: url } = settings;
  if (url) return { ...clusterSettings(settings), store: url };
  const hint = 'Give every server the same one: a bucket, a MongoDB database, or a directory that they all reach.';
  throw new UsageError("A cluster needs --store, where its journal's replica is kept.", hint);
}

function configuredSecret(configured: Configured, name: string): string | undefined {
  const [value, file] = [configured.get(name), configured.get(`${name}File`)];
  if (value && file) throw new UsageError(`${file.source}: ${name} is given too.`, 'Keep one of the two.');
  return file ? readGivenFile(String(file.texts[0]), `${name}File`) : value?.texts[0];
}

function refuse(text: string, what: string, hint: string): never {
  throw new UsageError(`${quote(text)} is not ${what}.`, hint);
}

function checkUpstream(uri: string): string {
  if (MONGO_URI.test(uri)) return uri.trim();
  throw new UsageError('The upstream is not a MongoDB URI.', 'Give one that starts with mongodb:// or mongodb+srv://.');
}

function parseAddress(text: string): Address {
  const [, bracketed, plain, port] = /^(?:(?:\[([\da-f:.]+)\]|([\w.-]+)):)?(\d+)$/i.exec(text) ?? [];
  if (Number(port) <= MAX_PORT) return { host: bracketed ?? plain ?? '127.0.0.1', port: Number(port) };
  return refuse(text, 'an address', 'Write HOST:PORT, such as 127.0.0.1:27018, 0.0.0.0:27018 or [::1]:27018.');
}

const parseClusterName = (text: string): string =>
  /^[\w-]{1,63}$/.test(text) ? text : refuse(text, "a cluster's name", 'Use up to 63 letters, digits, - and _.');

function parseAdminUrl(text: string, scheme: string): string {
  const url = URL.parse(text.includes('://') ? text : `${scheme}://${text}`);
  if (url && /^https?:$/.test(url.protocol) && url.href === `${url.origin}/`) return url.origin;
  return refuse(text, "an admin port's URL", `Write it as ${scheme}://tilde-0.example.com:27080, with no path.`);
}

function parseMap(text: string): Settings['maps'][number] {
  const hint = 'Write DB=ALIAS, such as shop=shop~main.';
  const [, database, alias] = /^([^=]+?)\s*=\s*([^=]+)$/.exec(text) ?? [];
  if (!database || !alias) return refuse(text, 'a mapping', hint);
  if (/[\s/\\."$~]/.test(database)) return refuse(database, 'a plain database name', hint);
  if (isDeepStrictEqual(parseReference(alias, 0), parseReference(alias, 1))) return { database, alias };
  return refuse(alias, 'a fixed position', 'Give a branch, or one with an LSN, a pin or a full time.');
}

function checkDistinct(maps: Settings['maps']): Settings['maps'] {
  for (const [, twice] of Map.groupBy(maps, ({ database }) => database.toLowerCase()).values()) {
    if (twice) throw new UsageError(`--map names ${twice.database} twice.`, 'Give each database one alias.');
  }
  return maps;
}

function parseSwitch(text: string): boolean {
  if (/^(?:1|true|yes|on)$/i.test(text)) return true;
  return /^(?:0|false|no|off)$/i.test(text) ? false : refuse(text, 'true or false', 'Write one of the two.');
}

const parseCount = (text: string): number =>
  /^[1-9]\d{0,8}$/.test(text) ? Number(text) : refuse(text, 'a count', 'Give a whole number, 1 or more.');

const parseLevel = (text: string): string =>
  LOG_LEVELS.find((level) => level === text.toLowerCase()) ?? refuse(text, 'a level', `${serveFlags.logLevel.help}.`);
