import { printable } from '../../../base/quote.ts';
import { formatBytes } from '../../../base/refs/units.ts';
import type { OutputOf } from '../../../operations/table/index.ts';
import type { TildeEvent } from '../../client/paging.ts';
import { changeLines, collectionLines, summaryOf } from './changes.ts';
import {
  count,
  fields,
  indent,
  inSeconds,
  moment,
  say,
  section,
  table,
  textOf,
  verdict,
  writeBackFlag,
} from './layout.ts';
import { indentedJson, json, paint } from './terminal.ts';
import type { Views } from './view.ts';

const MAX_LISTED_INPUT_CHARS = 80;

type Operation = OutputOf<'op.pin'>;
type Output = OutputOf<'op.show'>['outputs'][number];

function took({ durationMs }: Operation): string | null {
  if (durationMs === null) return null;
  return durationMs < 1000 ? `${Math.round(durationMs)} ms` : inSeconds(durationMs / 1000);
}

function undoState({ id, input, inverse, undoneBy }: Operation): string {
  if (undoneBy !== null) return `undone by ${undoneBy}`;
  return inverse ? `tilde op undo ${id}${writeBackFlag('writeBack' in Object(input))}` : 'it has no inverse';
}

function outputLines(id: number, { name, records, bytes, preview, truncated, agedOut, leaseUntil }: Output): string[] {
  const facts = [
    count(records, 'record'),
    formatBytes(bytes),
    truncated && 'cut at the size limit',
    agedOut ? 'aged out' : leaseUntil && `held until ${moment(leaseUntil)}`,
  ];
  const rest = !agedOut && records > preview.length ? [say`More: tilde op show ${id} --output ${name}`] : [];
  return [say`${name}: ${facts.filter(Boolean).join(', ')}`, ...indent([...preview.map(textOf), ...rest])];
}

export const eventLine = ({ seq, time, type, operation, detail }: TildeEvent): string =>
  `${paint('yellow', String(seq))}  ${say`${time}  ${type}${operation === null ? '' : ` ${operation}`}  ${detail}`}`;

export const journalViews: Views = {
  'op.list': ({ operations }) =>
    table(
      operations.map((operation) => ({
        id: operation.id,
        started: moment(operation.startedAt),
        name: operation.name,
        caller: operation.caller,
        outcome: verdict(operation.outcome),
        took: took(operation),
        undo: operation.undoneBy === null ? operation.inverse && 'possible' : `by ${operation.undoneBy}`,
        input: printable(json(operation.input), MAX_LISTED_INPUT_CHARS),
      })),
    ),
  *'op.show'(operation, { input }) {
    if (input.output) return yield* operation.records.map(textOf);
    yield* fields({
      operation: `${operation.id} (${operation.name})`,
      caller: operation.caller,
      started: operation.startedAt,
      took: took(operation),
      outcome: verdict(operation.outcome),
      undo: undoState(operation),
      pinned: operation.pinned || null,
    });
    yield* section('Input', indentedJson(operation.input));
    const result = operation.result ?? null;
    yield* section(operation.outcome === 'succeeded' ? 'Result' : 'Error', result === null ? [] : indentedJson(result));
    yield* section(
      'Outputs',
      operation.outputs.flatMap((output) => outputLines(operation.id, output)),
    );
  },
  *'op.changes'({ summary, collections, changes }) {
    if (summary) yield summaryOf(summary);
    yield* collectionLines(collections);
    yield* changeLines(changes);
  },
  'op.pin': ({ id }) => [`The outputs of operation ${id} stay until it is unpinned.`],
  'op.unpin': ({ id }) => [`The outputs of operation ${id} may age out again.`],
  'op.undo': ({ undone, steps, operation }) => [
    `Undid operation ${undone}, as operation ${operation}.`,
    ...indent(steps.map(textOf)),
  ],
  'op.cancel': ({ cancelled, alias, writeBack }) => [
    say`Operation ${cancelled} has stopped. What it wrote to ${alias} stays.`,
    `To take that back: tilde op undo ${cancelled}${writeBackFlag(writeBack)}`,
  ],
  'op.abandon': ({ alias, rebuilt }) => [
    rebuilt
      ? say`${alias} is open again, as it was before the change.`
      : say`${alias} is open, with the part of the change that was left.`,
  ],
  events: ({ events }) => events.map(eventLine),
};
