// Who last changed each field of one document, as a tree that lists only the fields which differ from their parent.
import { fieldMap, same, type Value } from '../../base/merge/values.ts';

/** What is not certain is null. */
export interface Signer {
  user: string | null;
  app: string | null;
  command: number | null;
  /** The command's name, such as `update`. */
  name: string | null;
  merge: number | null;
  /** When the command was sent. A merge lists the command anew, perhaps after GC has taken its record. */
  sent: number | null;
}

export const NOBODY: Signer = { user: null, app: null, command: null, name: null, merge: null, sent: null };

/** An entry, with the author of what it did to some field. */
export interface Write {
  lsn: number;
  time: number;
  actor: string;
  signer: Signer;
}

export interface Credit<Who = Write | null> {
  /** For the value, and for all in it that `fields` leaves out. */
  by: Who;
  /** Keyed like a field map. A field that has been removed stays, with whoever removed it. */
  fields?: Map<string, Credit<Who>> | undefined;
}

export const creditOf = <Who>(credit: Credit<Who>, name: string): Credit<Who> =>
  credit.fields?.get(name) ?? { by: credit.by };

export function mapCredit<From, To>({ by, fields }: Credit<From>, map: (who: From) => To): Credit<To> {
  return {
    by: map(by),
    fields: fields && new Map(fields.entries().map(([name, each]) => [name, mapCredit(each, map)])),
  };
}

/** The last write to a value, or to anything in it. */
export function lastWrite({ by, fields }: Credit): Write | null {
  let last = by;
  for (const each of fields?.values() ?? []) {
    const write = lastWrite(each);
    if (write && write.lsn > (last?.lsn ?? 0)) last = write;
  }
  return last;
}

/** The names whose values differ, in either document. */
export function differingNames(from: Map<string, Value> | undefined, to: Map<string, Value>): string[] {
  const names: string[] = [];
  for (const [name, value] of to) if (!same(from?.get(name), value)) names.push(name);
  for (const name of from?.keys() ?? []) if (!to.has(name)) names.push(name);
  return names;
}

/** Gives a write whatever differs between two values. It may change `credit`, and use parts of `write`. */
export function credited(credit: Credit, before: Value | undefined, after: Value | undefined, write: Credit): Credit {
  if (same(before, after)) return credit;
  const from = fieldMap(before);
  const to = from && fieldMap(after);
  if (!to) return write;
  for (const name of differingNames(from, to)) {
    const changed = credited(creditOf(credit, name), from.get(name), to.get(name), creditOf(write, name));
    (credit.fields ??= new Map()).set(name, changed);
  }
  return credit;
}

/** Only a merge asks who removed a field. A document that is used as a map would gather such fields without end. */
const REMOVALS_KEPT = 16;

/** Forgets all but the latest removals from each document in a value. */
export function prune(credit: Credit, value: Value | undefined): void {
  const { fields } = credit;
  if (!fields || (fields.size <= REMOVALS_KEPT && !fields.values().some((each) => each.fields))) return;
  const present = fieldMap(value);
  if (!present) return;
  for (const [name, each] of fields) prune(each, present.get(name));
  const removed = [...fields].filter(([name]) => !present.has(name));
  removed.sort(([, a], [, b]) => (b.by?.lsn ?? 0) - (a.by?.lsn ?? 0));
  for (const [name] of removed.slice(REMOVALS_KEPT)) fields.delete(name);
}

// The forms below are stored, as JSON.

type Packed<Who> = [by: Who, ...fields: [name: string, credit: Packed<Who>][]];

const packCredit = <Who, To>({ by, fields }: Credit<Who>, pack: (who: Who) => To): Packed<To> =>
  fields
    ? [pack(by), ...fields.entries().map(([name, each]): [string, Packed<To>] => [name, packCredit(each, pack)])]
    : [pack(by)];

const unpackCredit = <From, Who>([by, ...fields]: Packed<From>, unpack: (who: From) => Who): Credit<Who> => ({
  by: unpack(by),
  fields: fields.length > 0 ? new Map(fields.map(([name, each]) => [name, unpackCredit(each, unpack)])) : undefined,
});

type SignerRow = [Signer['user'], Signer['app'], Signer['command'], Signer['name'], Signer['merge'], Signer['sent']];
const signerRow = (by: Signer): SignerRow => [by.user, by.app, by.command, by.name, by.merge, by.sent];
const signerIn = ([user, app, command, name, merge, sent]: SignerRow): Signer => ({
  user,
  app,
  command,
  name,
  merge,
  sent,
});

/** Equal for equal signers. */
export const signerKey = (signer: Signer): string => JSON.stringify(signerRow(signer));

export const isSameSigner = (a: Signer, b: Signer): boolean => a === b || signerKey(a) === signerKey(b);

/** Who made each part of one entry. Only an entry that a merge wrote can have more than one signer. */
export type Signature = Credit<Signer>;

export const encodeSignature = (signature: Signature): string => JSON.stringify(packCredit(signature, signerRow));

export const decodeSignature = (text: string): Signature =>
  unpackCredit(JSON.parse(text) as Packed<SignerRow>, signerIn);

type WriteRow = [lsn: number, time: number, actor: string, signer: SignerRow];

/** A list of the writes, and the tree with their numbers from 1. */
export function encodeCredit(credit: Credit): string {
  const numbers = new Map<Write | null, number>([[null, 0]]);
  const writes: WriteRow[] = [];
  const tree = packCredit(credit, (write) => {
    if (write && !numbers.has(write))
      numbers.set(write, writes.push([write.lsn, write.time, write.actor, signerRow(write.signer)]));
    return numbers.get(write);
  });
  return JSON.stringify([writes, tree]);
}

export function decodeCredit(text: string): Credit {
  const [rows, tree] = JSON.parse(text) as [WriteRow[], Packed<number>];
  const writes = rows.map(([lsn, time, actor, signer]) => ({ lsn, time, actor, signer: signerIn(signer) }));
  return unpackCredit(tree, (number) => writes[number - 1] ?? null);
}
