// The operator's repairs. The audit judges each entry that one writes, and these check that it left nothing out.
import { booksStamps, STAMP_FIELDS } from './bank.ts';
import { judge } from './clients.ts';
import { entriesBetween, hashAt, OVERTAKEN, PAST } from './reading.ts';
import { stamp, stampsAt } from './stamps.ts';

export const repairs = {
  /** A clerk's mistake in one field, while the others go on writing the rest of those documents. */
  undo: {
    weight: 3,
    refusals: [...OVERTAKEN, 'NOT_FOUND'],
    async run(context) {
      const { api, branch, random, undoable, report } = context;
      const { alias, teller, clerks } = branch;
      const runs = (branch.undoRuns ??= { begun: 0, ended: 0 });
      const endedBefore = runs.ended;
      runs.begun++;
      using _run = { [Symbol.dispose]: () => runs.ended++ };
      const mistake = stamp(teller, random.pick(clerks), random.pick(['set', 'batch', 'transaction']), 'mistake');
      const made = await mistake.catch((error) => (branch.stopping ? undefined : judge(context, alias, error)));
      if (!made) return false;
      const { serial } = made.write;
      const { entries } = await api.log({ ref: alias, collection: 'stamps', id: booksStamps(teller.book)[0] });
      const { command, app } = entries.findLast(({ document }) => document?.mistake === serial) ?? {};
      if (!command || app !== made.write.app) return false;
      const { entries: own } = await api.log({ ref: alias, command });
      branch.audit.stamps.undone.set(command, serial);
      const done = await api.undo({ alias, command, byField: true, online: random.below(2) === 0 });
      undoable.id = done.operation;
      const stamps = await stampsAt(api, `${alias}:${done.head}`);
      const left = own.filter(({ id }) => stamps.get(id).mistake === serial);
      // An undo skips a field that a second mistake has overwritten, and that one's undo then brings this one back.
      const excused = runs.begun > endedBefore + 1 ? done.skipped : 0;
      if (left.length > excused)
        report(`${alias}:${done.head} still has ${left.length} writes of the undone command ${command}.`);
    },
  },
  revert: {
    weight: 2,
    refusals: [...OVERTAKEN, ...PAST],
    async run({ api, branch: { alias, teller, audit }, random, undoable, report }) {
      const lsn = audit.heads.at(random.pick([-1, -2]));
      if (lsn === undefined) return false;
      const wanted = await stampsAt(api, `${alias}:${lsn}`);
      audit.stamps.wanted.set(lsn, wanted);
      const id = random.pick([undefined, booksStamps(teller.book).slice(2)]);
      const askedMs = Date.now();
      const done = await api.revert({
        alias,
        collection: 'stamps',
        id,
        to: String(lsn),
        online: random.below(2) === 0,
      });
      undoable.id = done.operation;
      const stamps = await stampsAt(api, `${alias}:${done.head}`);
      for (const _id of id ?? wanted.keys()) {
        const values = STAMP_FIELDS.filter((field) => stamps.get(_id)[field] !== wanted.get(_id)[field]);
        // Only a write that came after the revert may differ.
        const old = values.filter((field) => teller.ledger.writes[stamps.get(_id)[field]].answeredMs < askedMs);
        if (old.length > 0)
          report(`${alias}:${done.head} keeps ${old.join()} of stamp ${_id} after a revert to ${lsn}.`);
      }
    },
  },
  refresh: {
    weight: 2,
    refusals: OVERTAKEN,
    async run({ api, project: { main }, fork: { alias, audit }, undoable, report }) {
      // Its TTL would rightly begin to run.
      if (audit.suspended) return false;
      audit.refreshedFrom = main.audit;
      const least = main.audit.heads.at(-1) ?? 0;
      const { operation, source, from, to, head } = await api.branch.refresh({ alias });
      undoable.id = operation;
      // The head may have later writes already.
      const reset = (await entriesBetween(api, alias, from, head)).find(({ op }) => op === 'reset');
      const ref = `${alias}:${reset?.lsn ?? from}`;
      if (to < least || (await hashAt(api, ref)) !== (await hashAt(api, source)))
        report(`${ref} is not what ${main.alias} held when it was refreshed.`);
    },
  },
};
