// Times and references as a reader types them, in the forms that the server takes.
import { projectIn } from '../../src/base/refs/project.ts';
import { aliasOf } from '../address.ts';
import type { Branch, Pin } from '../api/types.ts';

const LOCAL_TIME = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?(\.\d{3})?)?$/;

/**
 * A time without a zone is in the reader's own, as the page shows it. It takes in all of its second, minute or day, so
 * it means the end of that, unless it starts a range.
 */
export function zoned<Text extends string | undefined>(text: Text, edge: 'start' | 'end' = 'end'): Text | string {
  const rest = edge === 'end' ? ['23:59', ':59', '.999'] : ['00:00', ':00', '.000'];
  const [, day, minute = rest[0], second = rest[1], fraction = rest[2]] = LOCAL_TIME.exec(text ?? '') ?? [];
  const instant = new Date(`${day}T${minute}${second}${fraction}`);
  // `Date` takes 30 February for a day in March.
  if (!day || instant.getDate() !== Number(day.slice(-2))) return text;
  return instant.toISOString();
}

/** Beside `alias`, a name is a branch of its project or else a pin, and anything else is a position on it. */
export function fullReference(text: string, alias: string, branches: Branch[], pins: Pin[]): string {
  const project = projectIn(alias);
  const name = aliasOf(text).toLowerCase();
  const position = text.includes(':') ? `:${zoned(text.slice(name.length + 1))}` : '';
  const isProject = name === project.toLowerCase() && !/^\d+$/.test(text);
  if (name.includes('~') || isProject) return aliasOf(text) + position;
  const branch = branches.find((each) => each.alias.toLowerCase() === `${project.toLowerCase()}~${name}`);
  if (branch) return branch.alias + position;
  const named = pins.filter((pin) => pin.name.toLowerCase() === text.toLowerCase());
  const pin = named.find(({ ref }) => aliasOf(ref) === alias) ?? (named.length === 1 ? named[0] : undefined);
  return pin?.ref ?? `${alias}:${zoned(text.replace(/^:/, ''))}`;
}
