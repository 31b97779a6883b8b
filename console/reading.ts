// Whether someone is reading a list: it is under the pointer, holds the focus, or has been scrolled. Then it keeps still.
import { useSyncExternalStore } from 'react';

const EVENTS = ['pointerover', 'pointerout', 'focusin', 'focusout', 'scroll'];

function subscribe(changed: () => void) {
  const stop = new AbortController();
  for (const name of EVENTS) addEventListener(name, changed, { capture: true, signal: stop.signal });
  return () => stop.abort();
}

// The offer to catch up counts too. Otherwise it would vanish as the pointer reached it, and the click would hit a row.
const isReading = () =>
  [...document.querySelectorAll('.scroller, .moved')].some(
    (list) => list.scrollTop > 0 || list.matches(':hover, :focus-within'),
  );

export const useReading = () => useSyncExternalStore(subscribe, isReading);
