import { z } from 'zod';
import { mapBatches, PAGE_BYTES } from '../../base/async/batches.ts';
import { mapInTurns } from '../../base/async/breathe.ts';
import { parseReference } from '../../base/refs/reference.ts';
import { changeBytes } from '../../changes/change-set.ts';
import { checkSameProject, locate, parentOf, projectOf } from '../../features/branches/locate.ts';
import { besideBranch } from '../../features/branches/short-references.ts';
import { pastBetween } from '../../features/merge/bases/open-base.ts';
import {
  type Bookmark,
  DiffPages,
  type DocumentDifference,
  differences,
  openDiffBase,
  pairsBetween,
} from '../../features/merge/diff/diff.ts';
import { type Overview, overviewOf, showChange } from '../../features/merge/diff/overview.ts';
import type { Tilde } from '../../features/tilde.ts';
import { projectOfBranch } from '../../history/branches.ts';
import { State } from '../../history/documents/state.ts';
import type { Position } from '../../history/lineage.ts';
import { headOf, referenceTo } from '../../history/positions.ts';
import { summary } from '../table/fields.ts';
import { decodeCursor, encodeCursor, type Handlers } from './handler.ts';

const pages = new WeakMap<Tilde, DiffPages>();

/** The caller was let in for `ref` and not for the cursor, whose positions must therefore be of that project. */
function cursorIn({ journal }: Tilde, project: number) {
  const branch = z.int().refine((id) => projectOfBranch(journal, id) === project);
  const position = z.object({ branch, lsn: z.int() });
  return z.object({
    bases: z.array(position),
    start: position,
    end: position,
    merging: z.boolean(),
    summary,
    only: z.string().optional(),
    after: z.object({ collection: z.int(), key: z.string() }).optional(),
  });
}

async function sidesOf(
  tilde: Tilde,
  ref: string,
  to: string | undefined,
): Promise<{ bases: Position[]; start: Position; end: Position; merging: boolean }> {
  const first = await locate(tilde, ref);
  if (to !== undefined) {
    const second = await locate(tilde, besideBranch(tilde, first.branch, to));
    checkSameProject(first.branch, second.branch);
    return { bases: [first.position], start: first.position, end: second.position, merging: false };
  }
  // What the parent has merged is in the journal already, so its head needs no barrier.
  const parent = parentOf(
    tilde,
    first.branch,
    `Give two positions, as in: tilde diff "${first.branch.alias}:1h ago" ${first.branch.alias}`,
  );
  const start = headOf(parent);
  const bases = pastBetween(tilde.history, start, first.position).positions;
  return {
    bases: bases.length > 0 ? bases : [{ branch: parent.id, lsn: 0 }],
    start,
    end: first.position,
    merging: true,
  };
}

export const diffHandlers: Handlers<'diff'> = {
  async diff(tilde, { ref, to, collection, limit, cursor }) {
    const { history } = tilde;
    const { id: project } = projectOf(tilde, parseReference(ref).project);
    const resume = decodeCursor(cursor, cursorIn(tilde, project));
    const only = resume ? resume.only : collection;
    const { bases, start, end, merging } = resume ?? (await sidesOf(tilde, ref, to));
    if (resume) for (const side of [...bases, end]) history.roots.admit(project, side);
    const openStart = () => openDiffBase(tilde, start, end, merging);
    using base = openStart();
    using state = new State(history, end);
    const pairs = pairsBetween(base, state, only);
    const collections = pairs.map(([before, after]) => ({ before, after }));
    const labels = { from: bases.map((each) => referenceTo(history, each)).join(' + '), to: referenceTo(history, end) };
    const show = (changes: DocumentDifference[]) => mapInTurns(changes, (change) => showChange(collections, change));
    const cursorAt =
      (overview: Overview['summary']) =>
      ({ collection, key }: Bookmark) =>
        encodeCursor({ bases, start, end, merging, summary: overview, only, after: { collection, key } });

    if (!resume) {
      // The summary has to read every change, so the first page is collected in the same pass.
      const first: DocumentDifference[] = [];
      let [bytes, more] = [0, false];
      const documents = () =>
        mapBatches(differences(base, state, pairs), (change) => {
          more ||= first.length >= limit || bytes >= PAGE_BYTES;
          if (!more) first.push(change);
          bytes += changeBytes(change);
          return change;
        });
      const overview = await overviewOf({ collections, documents });
      const last = first.at(-1);
      return {
        ...labels,
        ...overview,
        changes: await show(first),
        next: more && last ? cursorAt(overview.summary)(last) : null,
      };
    }
    async function* rest() {
      using ownBase = openStart();
      using ownState = new State(history, end);
      yield* differences(ownBase, ownState, pairsBetween(ownBase, ownState, only), resume?.after);
    }
    const open = pages.get(tilde) ?? new DiffPages();
    pages.set(tilde, open);
    const { items, next } = await open.read(cursor ?? '', limit, rest, cursorAt(resume.summary));
    return { ...labels, summary: resume.summary, collections: [], changes: await show(items), next };
  },
};
