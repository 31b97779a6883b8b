import { z } from 'zod';
import { mapInTurns } from '../../base/async/breathe.ts';
import { displayId } from '../../base/bson/display.ts';
import { documentKey } from '../../base/bson/key.ts';
import { onlyReading, parseId } from '../../base/bson/parse.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { showValue } from '../../features/merge/diff/overview.ts';
import { type BlamedField, blamedFields, traceDocument } from '../../history/authors/blame.ts';
import { NOBODY, type Write } from '../../history/authors/credit.ts';
import { branchById } from '../../history/branches.ts';
import { State } from '../../history/documents/state.ts';
import { lineage } from '../../history/lineage.ts';
import { decodeCursor, encodeCursor, type Handlers, instant } from './handler.ts';
import { collectionIn, locatePage } from './reading.ts';

function missing(ref: string, name: string, deleted: Write | null | undefined): TildeError {
  const message = `${ref} has no document with that _id in ${quote(name)}.`;
  if (!deleted) return new TildeError('NOT_FOUND', message, `Check its type too: 42 and '"42"' are two ids.`);
  const { user, app } = deleted.signer;
  const who = user ?? app;
  return new TildeError(
    'NOT_FOUND',
    `${message} It was deleted at LSN ${deleted.lsn}${who === null ? '' : `, by ${quote(who)}`}.`,
    'Name an earlier position. `tilde log` with --id lists its versions.',
  );
}

export const blameHandlers: Handlers<'blame'> = {
  async blame(tilde, { ref, collection: name, id, limit, cursor }) {
    const { journal, history } = tilde;
    const [lsn, skip = 0] = decodeCursor(cursor, z.tuple([z.int(), z.int().min(0)])) ?? [];
    const readings = parseId(id);
    const { position } = await locatePage(tilde, ref, lsn);
    using state = new State(history, position);
    const collection = collectionIn(state, ref, name);
    const traces = await Promise.all(readings.map((each) => traceDocument(state, collection, documentKey(each))));
    const trace = onlyReading(
      readings,
      traces.map((each) => each.image() && each),
    );
    const image = trace?.image();
    if (!trace || !image) throw missing(ref, name, traces.find(({ credit }) => credit.by)?.credit.by);

    const legs = [...lineage(journal, position)];
    const describe = ({ path, value, write }: BlamedField) => {
      const leg = write && legs.find(({ after }) => after < write.lsn);
      const { user, app, command, name, merge } = write?.signer ?? NOBODY;
      return {
        path,
        value: showValue(value),
        lsn: write?.lsn ?? null,
        time: write && instant(write.time),
        branch: leg ? branchById(journal, leg.branch).alias : null,
        actor: write?.actor ?? null,
        user,
        app,
        command,
        name,
        merge,
      };
    };
    const fields = blamedFields(image, trace.credit)
      .drop(skip)
      .take(limit + 1)
      .toArray();
    return {
      lsn: position.lsn,
      id: displayId(image),
      fields: await mapInTurns(fields.slice(0, limit), describe),
      next: fields.length > limit ? encodeCursor([position.lsn, skip + limit]) : null,
    };
  },
};
