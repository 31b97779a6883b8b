import { z } from 'zod';
import { firstItems } from '../../base/async/batches.ts';
import { mapInTurns } from '../../base/async/breathe.ts';
import { TildeError } from '../../base/errors.ts';
import { loadChangeSet, numbered } from '../../changes/change-set.ts';
import { abandonPaused, cancelOnline } from '../../changes/online-control.ts';
import { abandonChange } from '../../changes/withheld.ts';
import { overviewOf } from '../../features/merge/diff/overview.ts';
import { undoOperation } from '../../features/undo/inverse.ts';
import { findBranchById } from '../../history/branches.ts';
import { latestSeq, oldestSeq } from '../../history/journal/events.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { eventsAfter } from '../../history/records/feed.ts';
import {
  inverseOf,
  type OperationRecord,
  operationById,
  operationsBefore,
  setPinned,
} from '../../history/records/operations.ts';
import { describeRecord, noteUse, outputNamed, outputsOf, readOutput } from '../../history/records/outputs.ts';
import { isInSight } from '../../history/sight.ts';
import { isOwn } from './ownership.ts';
import type { journalOperations } from '../table/journal.ts';
import { pageOfChanges } from './change-pages.ts';
import { decodeCursor, encodeCursor, type Handlers, instant, pageOf, type Run } from './handler.ts';

function describe(journal: Journal, record: OperationRecord) {
  const { id, name, caller, durationMs, outcome, undoneBy } = record;
  const input = JSON.parse(record.input) as Record<string, unknown>;
  const kind = inverseOf(record).at(-1)?.kind ?? null;
  const isGone = kind === 'continued' || (kind === 'change' && outputsOf(journal, id).some(({ agedOut }) => agedOut));
  const inverse = isGone ? null : kind;
  return {
    id,
    name,
    caller,
    input,
    startedAt: instant(record.startedAt),
    durationMs,
    outcome,
    inverse,
    undoneBy,
    pinned: record.pinned === 1,
  };
}

/**
 * What an admin was told may name other projects, such as a follower, so a limited caller gets only part of it. Such names
 * are in errors, in lists of warnings and reasons, and in what a `project` command says of a source.
 */
function resultOf(record: OperationRecord, reader: Run): unknown {
  const whole = JSON.parse(record.result ?? 'null') as { code?: string } | null;
  if (!whole || isInSight(null) || isOwn(record, reader)) return whole;
  if (record.outcome === 'failed')
    return { code: whole.code, message: 'Only its caller and admins see the message.', hint: '' };
  const counted = Object.entries(whole).map(([name, value]) => [name, Array.isArray(value) ? value.length : value]);
  return record.name.startsWith('project.') ? null : Object.fromEntries(counted);
}

export const journalHandlers: Handlers<keyof typeof journalOperations> = {
  'op.list'({ journal }, { limit, cursor }) {
    const before = decodeCursor(cursor, z.int()) ?? Number.MAX_SAFE_INTEGER;
    const found = operationsBefore(journal, before, limit + 1);
    const { rows, next } = pageOf(found, limit, ({ id }) => id);
    return { operations: rows.map((record) => describe(journal, record)), next };
  },

  async 'op.show'({ journal, history }, { id, output, limit, cursor }, run) {
    const record = operationById(journal, id);
    const skip = decodeCursor(cursor, z.int().min(0)) ?? 0;
    const page =
      output === undefined
        ? undefined
        : await firstItems(readOutput(history, outputNamed(journal, id, output), skip), limit, ({ length }) => length);
    if (page) noteUse(history, id);
    return {
      ...describe(journal, record),
      result: resultOf(record, run),
      outputs: outputsOf(journal, id).map(({ name, records, bytes, preview, truncated, agedOut, leaseUntil }) => ({
        name,
        records,
        bytes,
        preview: JSON.parse(preview) as string[],
        truncated: truncated === 1,
        agedOut: agedOut === 1,
        leaseUntil: leaseUntil > history.now() ? instant(leaseUntil) : null,
      })),
      records: await mapInTurns(page?.items ?? [], describeRecord),
      next: page?.more ? encodeCursor(skip + page.items.length) : null,
    };
  },

  async 'op.changes'({ journal, history }, { id, cursor, ...wanted }) {
    const { branch } = operationById(journal, id);
    const skip = decodeCursor(cursor, z.int().min(0));
    const set = await loadChangeSet(history, id);
    const { changes, after } = await pageOfChanges(numbered(set, skip ?? 0), wanted);
    return {
      alias: (branch !== null && findBranchById(journal, branch)?.alias) || null,
      ...(skip === undefined ? await overviewOf(set) : { summary: null, collections: [] }),
      changes,
      next: after === undefined ? null : encodeCursor(after),
    };
  },

  'op.pin': ({ journal }, { id }) => describe(journal, setPinned(journal, id, true)),
  'op.unpin': ({ journal }, { id }) => describe(journal, setPinned(journal, id, false)),

  async 'op.undo'(tilde, { id, ...options }, run) {
    using _lock = await tilde.locks.operation.acquire(id);
    const steps = await undoOperation(tilde, operationById(tilde.journal, id), run, options);
    return { undone: id, steps, operation: run.operation };
  },

  'op.cancel': async (tilde, { id }, { operation }) => ({ ...(await cancelOnline(tilde, id)), operation }),

  async 'op.abandon'(tilde, { id }, { operation }) {
    return { ...((await abandonPaused(tilde, id)) ?? (await abandonChange(tilde, id))), operation };
  },

  async events({ journal, jobs }, { after: given, wait, limit, cursor }, { signal }) {
    const after = decodeCursor(cursor, z.int()) ?? given;
    const oldest = oldestSeq(journal);
    if (after !== undefined && oldest && after < oldest - 1) {
      throw new TildeError(
        'AGED_OUT',
        `The events up to ${oldest - 1} have aged out.`,
        `Go on with --after ${oldest - 1}.`,
      );
    }
    if (after !== undefined && after > latestSeq(journal)) {
      throw new TildeError(
        'INVALID_ARGUMENT',
        `There is no event ${after} yet.`,
        `The latest is ${latestSeq(journal)}.`,
      );
    }
    const patience = new AbortController();
    using _timer = setTimeout(() => patience.abort(), wait * 1000);
    const { events: found, latest } = await eventsAfter(
      journal,
      after ?? 0,
      limit + 1,
      AbortSignal.any([signal, jobs.signal, patience.signal]),
    );

    const { rows, next } = pageOf(found, limit, ({ seq }) => seq);
    const events = rows.map(({ time, detail, ...rest }) => ({
      ...rest,
      time: instant(time),
      detail: JSON.parse(detail) as Record<string, unknown>,
    }));
    return { events, latest, next };
  },
};
