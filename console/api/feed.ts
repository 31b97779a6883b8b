// Follows the event feed, and reads again what an event may have changed.
import { EventSourceParserStream } from 'eventsource-parser/stream';
import { useEffect, useRef, useState, useSyncExternalStore } from 'react';
import type { TildeEvent } from '../../src/surfaces/client/paging.ts';
import { EVENT_STREAM } from '../../src/surfaces/http/protocol.ts';
import { open } from './call.ts';
import { forgetValues } from './erasures.ts';
import { refresh } from './queries.ts';

const RECONNECT_MS = 1500;
const REFRESH_PAUSE_MS = 400;

const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** One refresh at a time, however fast events come. */
function refresher() {
  let wanted: { plans: boolean } | undefined;
  let running = false;
  return async (plans: boolean) => {
    wanted = { plans: plans || !!wanted?.plans };
    if (running) return;
    running = true;
    while (wanted) {
      const now = wanted;
      wanted = undefined;
      await Promise.all([refresh(now.plans), sleep(REFRESH_PAUSE_MS)]);
    }
    running = false;
  };
}

/** It outlasts a connection, so that what happens while the tab is hidden or cut off is not missed. */
interface Place {
  after?: number | undefined;
  /** The server refused to go on from there, or the tab was opened in the background, so an erasure may have passed unseen. */
  isLost?: boolean;
}

/** One that fails may have taken effect in part. One that is finished after a crash has no operation. */
const isErasure = ({ type, detail }: Partial<TildeEvent>) =>
  type === 'erasure.finished' ||
  (type === 'operation.finished' &&
    detail?.name === 'erase' &&
    detail.outcome !== 'succeeded' &&
    !(detail.input as { dryRun?: boolean }).dryRun);

async function follow(place: Place, signal: AbortSignal, setConnected: (connected: boolean) => void): Promise<void> {
  const changed = refresher();
  while (!signal.aborted) {
    try {
      // The feed opens with an id alone. Reading everything again from there covers the writes that give no event.
      let opened = false;
      const onId = (id: string) => {
        if (opened) return;
        opened = true;
        if (place.isLost) forgetValues();
        Object.assign(place, { after: Number(id), isLost: false });
        setConnected(true);
        void changed(true);
      };
      const write = ({ data }: { data: string }) => {
        const event = JSON.parse(data) as Partial<TildeEvent>;
        place.after = event.seq ?? place.after;
        if (isErasure(event)) forgetValues();
        void changed(/^(?:merge\..*|op\..*|undo|reset|gc|erase)$/.test(String(event.detail?.name)));
      };
      const text = await open('events', { after: place.after }, EVENT_STREAM, signal);
      await text.pipeThrough(new EventSourceParserStream({ onId })).pipeTo(new WritableStream({ write }));
      if (!opened && place.after !== undefined) Object.assign(place, { after: undefined, isLost: true });
    } catch {
      // A feed that broke is opened again, like one that ended.
    }
    if (signal.aborted) return;
    setConnected(false);
    // Each read that fails too then marks what it shows as out of date.
    void changed(false);
    await sleep(RECONNECT_MS);
  }
}

function onVisibility(changed: () => void) {
  document.addEventListener('visibilitychange', changed);
  return () => document.removeEventListener('visibilitychange', changed);
}

/** Undefined until the first try. A hidden tab lets go, since a browser has only six connections to a host. */
export function useFeed(): boolean | undefined {
  const [connected, setConnected] = useState<boolean>();
  const place = useRef<Place>({ isLost: document.hidden });
  const hidden = useSyncExternalStore(onVisibility, () => document.hidden);
  useEffect(() => {
    const stop = new AbortController();
    if (!hidden) void follow(place.current, stop.signal, setConnected);
    return () => stop.abort();
  }, [hidden]);
  return connected;
}
