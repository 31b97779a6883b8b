import { z } from 'zod';
import { firstItems } from '../../base/async/batches.ts';
import { mapInTurns } from '../../base/async/breathe.ts';
import { displayDocument } from '../../base/bson/display.ts';
import { documentKey } from '../../base/bson/key.ts';
import { onlyReading, parseId } from '../../base/bson/parse.ts';
import { type Collection, findCollection, isView, shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { parseReference } from '../../base/refs/reference.ts';
import { branchOf, type Locator, locate } from '../../features/branches/locate.ts';
import { verify } from '../../features/monitoring/verify.ts';
import { uriOf } from '../../features/uri.ts';
import { branchNamed } from '../../history/branches.ts';
import { lookUp } from '../../history/documents/lookup.ts';
import { documents } from '../../history/documents/materialize.ts';
import { State } from '../../history/documents/state.ts';
import { pastTransaction } from '../../history/positions.ts';
import { decodeCursor, encodeCursor, type Handlers } from './handler.ts';

const NAMES_SHOWN = 10;

/** Later pages read the position that the first did, wherever the head is by then. */
export const locatePage = (tilde: Locator, ref: string, lsn: number | undefined) =>
  locate(tilde, lsn === undefined ? ref : { ...parseReference(ref), at: { kind: 'lsn', lsn } });

export function collectionIn(state: State, ref: string, name: string): Collection {
  const collection = findCollection(state.catalog, name);
  state.checkKnown(collection ?? null);
  if (collection && !isView(collection)) return collection;
  if (collection)
    throw new TildeError(
      'UNSUPPORTED',
      `${name} is a view, and history holds only its definition.`,
      `Query ${ref} with a driver.`,
    );
  const names = [...state.catalog.keys()].slice(0, NAMES_SHOWN).map((each) => quote(shownName(each)));
  throw new TildeError(
    'NOT_FOUND',
    `${ref} has no collection ${quote(name)}.`,
    names.length > 0 ? `It has ${names.join(', ')}.` : 'It has none.',
  );
}

export const readingHandlers: Handlers<'locate' | 'show' | 'verify'> = {
  async locate(tilde, input) {
    const reference = parseReference(input.ref);
    const { at } = reference;
    const named = branchNamed(tilde.journal, reference);
    if (input.pastTransaction && at.kind === 'lsn') at.lsn = pastTransaction(tilde.history, named, at.lsn);
    const { branch, position } = await locate(tilde, reference);
    using _readable = new State(tilde.history, position);
    // A database name holds no dot and no space, so a time could not stand in the URI.
    const ref = `${branch.alias}:${position.lsn}`;
    return { ref, lsn: position.lsn, uri: uriOf(tilde, ref) };
  },

  async show(tilde, { ref, collection: name, id, limit, cursor }) {
    const resume = decodeCursor(cursor, z.tuple([z.int(), z.string()]));
    const { position } = await locatePage(tilde, ref, resume?.[0]);
    const { lsn } = position;
    using state = new State(tilde.history, position);
    const collection = collectionIn(state, ref, name);
    if (id !== undefined) {
      const readings = parseId(id);
      const found = onlyReading(
        readings,
        await lookUp(
          state,
          collection,
          readings.map((reading) => documentKey(reading)),
        ),
      );
      return { lsn, documents: found ? [displayDocument(found)] : [], next: null };
    }
    const { items, more } = await firstItems(
      documents(state, collection, resume?.[1]),
      limit,
      ({ image }) => image.length,
    );
    return {
      lsn,
      documents: await mapInTurns(items, ({ image }) => displayDocument(image)),
      next: more ? encodeCursor([lsn, items.at(-1)?.key]) : null,
    };
  },

  verify: (tilde, { alias }, run) => verify(tilde, alias === undefined ? undefined : branchOf(tilde, alias), run),
};
