// Which entries of `listCollections` Tilde can keep the history of. Whatever else is refused, and never left out.
import { BUCKETS, isVersioned } from '../base/catalog/collection.ts';
import { type Fields, fieldsOf, nestedField, plainField } from '../base/catalog/fields.ts';
import { TildeError } from '../base/errors.ts';
import { quote } from '../base/quote.ts';

const TYPES = new Set(['collection', 'view', 'timeseries']);

/** All that MongoDB 6.0 to 8.3 list. */
const OPTIONS = new Set([
  ...['capped', 'size', 'max', 'clusteredIndex', 'timeseries', 'expireAfterSeconds', 'viewOn', 'pipeline'],
  ...['validator', 'validationLevel', 'validationAction', 'collation', 'encryptedFields', 'temp'],
  ...['storageEngine', 'indexOptionDefaults', 'changeStreamPreAndPostImages', 'recordIdsReplicated'],
  ...['autoIndexId', 'flags', 'recordPreImages', 'idIndex', 'uuid'],
]);

const NO_BUCKETS = 'it is a time series without a collection of buckets';

export class NotUnderstood extends TildeError {
  /** A clause that names the collection. */
  readonly reason: string;

  constructor(name: string, why: string) {
    const reason = `Tilde cannot keep the history of collection ${quote(name)}: ${why}`;
    super('UNSUPPORTED', `${reason}.`, 'Upgrade Tilde, or move that collection to another database.');
    this.reason = reason;
  }
}

function fieldsIn(entry: Fields, name: string): Fields {
  const nested = nestedField(entry, name);
  return nested ? fieldsOf(nested) : new Map();
}

const unknownOption = (options: Fields): string | undefined => options.keys().find((each) => !OPTIONS.has(each));

/** Whether the options in a `create` event are reason to look at the collection's listing. */
export const seemsUnknown = (name: string, options: Fields): boolean =>
  unknownOption(options) !== undefined || (options.has('timeseries') && !name.startsWith(BUCKETS));

function whyNot(entry: Fields, name: string, names: Set<string> | undefined): string | undefined {
  const type = String(plainField(entry, 'type'));
  if (!TYPES.has(type)) return `its type ${quote(type)} is unknown`;
  const options = fieldsIn(entry, 'options');
  const option = unknownOption(options);
  if (option !== undefined) return `its option ${quote(option)} is unknown`;
  if (name.startsWith(BUCKETS) || (type !== 'timeseries' && !options.has('timeseries'))) return undefined;
  // Up to 8.x this is a view of the buckets, and so has no UUID. From 9.0 it holds them itself.
  return fieldsIn(entry, 'info').has('uuid') || names?.has(BUCKETS + name) === false ? NO_BUCKETS : undefined;
}

/** `whole` says that the entries are all of their database's. */
export function checkUnderstood(entries: Fields[], whole: boolean): void {
  const byName = new Map(entries.map((entry) => [String(plainField(entry, 'name')), entry]));
  const names = whole ? new Set(byName.keys()) : undefined;
  for (const [name, entry] of byName) {
    const why = isVersioned(name) && whyNot(entry, name, names);
    if (why) throw new NotUnderstood(name, why);
  }
}
