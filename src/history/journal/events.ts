// The event feed. An event commits with what it tells of, so a reader that resumes by number misses and repeats none.
import { once } from 'node:events';
import type { Journal } from './journal.ts';

export interface Event {
  seq: number;
  time: number;
  type: string;
  operation: number | null;
  /** JSON. */
  detail: string;
}

export function emit(journal: Journal, type: string, detail: object, operation: number | null = null): void {
  journal.run(
    'INSERT INTO events (time, type, operation, detail) VALUES (?, ?, ?, ?)',
    ...[Date.now(), type, operation, JSON.stringify(detail)],
  );
  journal.feed.emit('event');
}

export const latestSeq = (journal: Journal): number =>
  journal.column<number>("SELECT seq FROM sqlite_sequence WHERE name = 'events'")[0] ?? 0;

export const oldestSeq = (journal: Journal): number | null =>
  journal.column<number | null>('SELECT min(seq) FROM events')[0] ?? null;

const KEPT_EVENTS = 250_000;

export function forgetOldEvents(journal: Journal): void {
  journal.run('DELETE FROM events WHERE seq <= (SELECT max(seq) FROM events) - ?', KEPT_EVENTS);
}

/** The events above a number. If there are none, it waits for one until the signal fires. */
export async function eventsAfter(
  journal: Journal,
  after: number,
  limit: number,
  signal: AbortSignal,
): Promise<Event[]> {
  for (;;) {
    const events = journal.all<Event>('SELECT * FROM events WHERE seq > ? ORDER BY seq LIMIT ?', after, limit);
    if (events.length > 0 || signal.aborted) return events;
    // Transactions are synchronous, so by the time this goes on the event has been committed or rolled back.
    await once(journal.feed, 'event', { signal }).catch(() => {});
  }
}
