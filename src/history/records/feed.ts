// Reads the event feed for one caller.
import { once } from 'node:events';
import { type Event, latestSeq } from '../journal/events.ts';
import type { Journal } from '../journal/journal.ts';
import { inSight } from '../sight.ts';

/**
 * The events in sight above a number. If there are none, it waits for one until the signal fires. `latest` is the last
 * number given out when they were read.
 */
export async function eventsAfter(
  journal: Journal,
  after: number,
  limit: number,
  signal: AbortSignal,
): Promise<{ events: Event[]; latest: number }> {
  const [seen, sight] = inSight('project');
  const sql = `SELECT seq, time, type, operation, detail FROM events WHERE seq > ? AND ${seen} ORDER BY seq LIMIT ?`;
  for (let latest = after; ; ) {
    const events = journal.all<Event>(sql, latest, limit, sight);
    latest = latestSeq(journal);
    if (events.length > 0 || signal.aborted) return { events, latest };
    // Transactions are synchronous, so by the time this goes on the event has been committed or rolled back.
    await once(journal.feed, 'event', { signal }).catch(() => {});
  }
}
