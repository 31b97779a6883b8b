// Reads a store's URL. Messages never repeat it, since it may hold a password.
import { fileURLToPath } from 'node:url';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { absolutePath } from '../../base/state/given-file.ts';

export interface MongoLocation {
  kind: 'mongodb';
  /** The URL without its credentials and options. */
  label: string;
  url: string;
  database: string;
}

export interface BucketLocation {
  kind: 's3' | 'gs';
  label: string;
  bucket: string;
  folders: string[];
  endpoint: string | undefined;
  region: string | undefined;
  pathStyle: boolean | undefined;
}

export type Location = { kind: 'file'; directory: string } | MongoLocation | BucketLocation;

const FORMS = 'Use a directory, file:///path, mongodb://host/database, s3://bucket/path or gs://bucket/path.';
const PARAMETERS = { s3: ['endpoint', 'region', 'pathStyle'], gs: ['endpoint'] };

const invalid = (problem: string, hint = FORMS) =>
  new TildeError('INVALID_ARGUMENT', `The store's URL ${problem}.`, hint);

export const isRegion = (text: string): boolean => /^[a-z0-9-]+$/i.test(text);

function mongoLocation(scheme: string, rest: string): MongoLocation {
  const [, hosts, database] = /^(?:[^/]*@)?([^/?@]+)\/([^?]*?)\/?(?:\?|$)/.exec(rest) ?? [];
  if (!database) throw invalid('names no database', 'Add one, as in mongodb://host/tilde_store.');
  // A `~` would name a branch, if the URL led to Tilde's own port.
  if (!/^[\w-]{1,63}$/.test(database)) throw invalid('has an unfit database name', 'Use letters, digits, _ and -.');
  return { kind: 'mongodb', label: `${scheme}://${hosts}/${database}`, url: `${scheme}://${rest}`, database };
}

/** As for the vendors' own tools, the path is taken as it is written, with no percent-decoding. */
function bucketLocation(kind: 's3' | 'gs', rest: string): BucketLocation {
  const [path = '', ...query] = rest.split('?');
  const [bucket = '', ...folders] = path.split('/');
  const parameters = new URLSearchParams(query.join('?'));
  const [endpoint, region, pathStyle] = PARAMETERS.s3.map((name) => parameters.get(name) ?? undefined);
  if (bucket.includes('@') || (bucket.includes(':') && path.includes('@')) || endpoint?.includes('@')) {
    const variables = kind === 's3' ? 'AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY' : 'GOOGLE_APPLICATION_CREDENTIALS';
    throw invalid('holds credentials', `Take them out, and set ${variables}.`);
  }
  if (!/^[a-z0-9][\w.-]{1,220}[a-z0-9]$/i.test(bucket)) {
    throw invalid('does not start with the name of a bucket', `Use ${kind}://bucket/path?endpoint=https://host.`);
  }
  if (folders.includes('.') || folders.includes('..')) throw invalid('has . or .. in its path', 'Write it out.');
  for (const name of parameters.keys()) {
    if (PARAMETERS[kind].includes(name)) continue;
    throw invalid(`has the unknown parameter ${quote(name)}`, `It takes ${PARAMETERS[kind].join(', ')}.`);
  }
  if (endpoint !== undefined && !(/^https?:\/\//.test(endpoint) && URL.canParse(endpoint))) {
    throw invalid('has an endpoint that is not an HTTP URL', 'Write it as in endpoint=https://host:9000.');
  }
  if (region !== undefined && !isRegion(region)) throw invalid('has an unfit region', 'Use one like eu-west-1.');
  if (pathStyle !== undefined && pathStyle !== 'true' && pathStyle !== 'false') {
    throw invalid('has a pathStyle that is not a boolean', 'Use true or false.');
  }
  return {
    kind,
    label: `${kind}://${path}`,
    bucket,
    folders: folders.filter(Boolean),
    endpoint,
    region,
    pathStyle: pathStyle === undefined ? undefined : pathStyle === 'true',
  };
}

export function parseLocation(given: string): Location {
  const text = given.trim();
  if (text === '') throw invalid('is empty');
  const [, written, slashes, rest = ''] = /^([a-z][a-z0-9+]+):(\/\/)?(.*)$/is.exec(text) ?? [];
  const scheme = written?.toLowerCase();
  if (scheme === undefined) return { kind: 'file', directory: absolutePath(text) };
  if (scheme === 'file') {
    try {
      return { kind: 'file', directory: fileURLToPath(text) };
    } catch {
      throw invalid('is not a path on this machine', 'Write it with three slashes, as in file:///var/lib/tilde.');
    }
  }
  // A mistyped URL must not become a local directory.
  if (!slashes) throw invalid('has no // after its colon', `${FORMS} Start a directory like this with ./`);
  if (scheme === 'mongodb' || scheme === 'mongodb+srv') return mongoLocation(scheme, rest);
  if (scheme === 's3' || scheme === 'gs') return bucketLocation(scheme, rest);
  throw invalid(`has the unknown scheme ${quote(scheme)}`);
}
