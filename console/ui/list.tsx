// Lists that draw only the rows in view, and are one stop for the Tab key.
import { defaultRangeExtractor, useVirtualizer } from '@tanstack/react-virtual';
import { type KeyboardEvent, type ReactNode, useCallback, useEffect, useLayoutEffect, useRef, useState } from 'react';

const ROW_PX = 32;
const CARD_PX = 90;
const PAGE_ROWS = 10;
/** The next page is asked for this many rows ahead. */
const LOOKAHEAD_ROWS = 30;

interface Listing<Item> {
  label: string;
  items: Item[];
  keyOf: (item: Item) => string | number;
  /** Loads the next page, if there is one and none is on its way. */
  more?: (() => void) | undefined;
  empty: ReactNode;
}

interface RowsProps<Item> extends Listing<Item> {
  className: string;
  head?: ReactNode;
  cells: (item: Item) => ReactNode;
}

function Rows<Item>({ label, items, keyOf, more, empty, className, head, cells }: RowsProps<Item>) {
  const scroller = useRef<HTMLDivElement>(null);
  // By key, so that the same row stays active when new ones arrive above it.
  const [chosen, choose] = useState<{ key: string | number; index: number }>();
  const keyAt = useCallback((index: number) => keyOf(items[index] as Item), [items, keyOf]);
  const inPlace = chosen && chosen.index < items.length && keyAt(chosen.index) === chosen.key;
  const active = inPlace ? chosen.index : Math.max(0, chosen ? items.findIndex((x) => keyOf(x) === chosen.key) : 0);

  const virtualizer = useVirtualizer({
    count: items.length,
    getScrollElement: () => scroller.current,
    getItemKey: keyAt,
    estimateSize: () => (head ? ROW_PX : CARD_PX),
    overscan: 6,
    // The active row stays in the page wherever it is scrolled to, or the focus would be lost.
    rangeExtractor: useCallback(
      (range: Parameters<typeof defaultRangeExtractor>[0]) =>
        [...new Set([...defaultRangeExtractor(range), active])].sort((a, b) => a - b),
      [active],
    ),
  });
  const rows = virtualizer.getVirtualItems();
  const nearEnd = (virtualizer.range?.endIndex ?? 0) >= items.length - LOOKAHEAD_ROWS;
  useEffect(() => {
    if (nearEnd) more?.();
  }, [nearEnd, more]);

  const stepped = useRef(false);
  useLayoutEffect(() => {
    for (const row of scroller.current?.querySelectorAll<HTMLElement>('.row') ?? []) {
      for (const control of row.querySelectorAll<HTMLElement>('a, button')) control.tabIndex = row.tabIndex;
      if (stepped.current && row.tabIndex === 0) row.focus({ preventScroll: true });
    }
    stepped.current = false;
  });

  function onKeyDown(event: KeyboardEvent<HTMLElement>) {
    const { key, ctrlKey, metaKey, altKey, currentTarget: row } = event;
    const target = event.target as HTMLElement;
    if (ctrlKey || metaKey || altKey || target.closest('form') || (key === 'Enter' && target !== row)) return;
    const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: PAGE_ROWS, PageUp: -PAGE_ROWS };
    const step = { ...steps, End: Infinity, Home: -Infinity }[key];
    const control = row.querySelector<HTMLElement>(`[data-key="${CSS.escape(key)}"]`);
    if (step || control) event.preventDefault();
    if (!step) return control?.click();
    const index = Math.max(0, Math.min(items.length - 1, active + step));
    stepped.current = true;
    choose({ key: keyAt(index), index });
    virtualizer.scrollToIndex(index);
  }

  if (items.length === 0) return empty;
  const firstRow = head ? 2 : 1;
  return (
    <div className={`list ${className}`} role="grid" aria-label={label} aria-rowcount={items.length + firstRow - 1}>
      {head}
      <div className="scroller" ref={scroller} role="rowgroup" tabIndex={-1}>
        <div role="presentation" style={{ height: virtualizer.getTotalSize() }}>
          {rows.map(({ key, index, start }) => (
            <div
              key={key}
              ref={virtualizer.measureElement}
              className="row"
              role="row"
              aria-rowindex={index + firstRow}
              data-index={index}
              tabIndex={index === active ? 0 : -1}
              style={{ top: start }}
              onFocus={() => choose({ key: keyAt(index), index })}
              onKeyDown={onKeyDown}
            >
              {cells(items[index] as Item)}
            </div>
          ))}
        </div>
      </div>
    </div>
  );
}

export interface Column<Item> {
  title: string;
  /** A class that gives the width, and maybe others. */
  style: string;
  cell(item: Item): ReactNode;
}

/** In a row, a key presses the control whose `data-key` it is. */
export const Table = <Item,>({ columns, ...listing }: Listing<Item> & { columns: Column<Item>[] }) => (
  <Rows
    {...listing}
    className="table"
    head={
      <div className="head" role="row" aria-rowindex={1}>
        {columns.map(({ title, style }, index) => (
          <div key={index} className={style} role="columnheader">
            {title}
          </div>
        ))}
      </div>
    }
    cells={(item) =>
      columns.map((column, index) => (
        <div key={index} className={column.style} role="gridcell">
          {column.cell(item)}
        </div>
      ))
    }
  />
);

export const Cards = <Item,>({ card, ...listing }: Listing<Item> & { card: (item: Item) => ReactNode }) => (
  <Rows
    {...listing}
    className="cards"
    cells={(item) => (
      <div className="card" role="gridcell">
        {card(item)}
      </div>
    )}
  />
);
