// Prints a paged result as its pages arrive, so that a million items need no more memory than one page.

import type { Operation } from '../../operations/table/define.ts';
import { type OperationName, operations } from '../../operations/table/index.ts';
import { itemsOf, type Page } from '../client/paging.ts';
import type { Input } from './input.ts';
import { render } from './views/index.ts';
import { json, print, remark, shellWord, write } from './views/terminal.ts';

const MORE = 'There is more. Add --all or a larger --limit';

export async function printPages(name: OperationName, input: Input, pages: AsyncIterable<Page>): Promise<void> {
  let last: Page | undefined;
  let printed = false;
  for await (const page of pages) {
    const lines = [...render(name, page, { input, first: !last })];
    await print(lines);
    printed ||= lines.length > 0;
    last = page;
  }
  if (!printed) remark('note', 'dim', `Found no ${(operations[name] as Operation).pages}.`);
  if (last?.next) remark('note', 'yellow', `${MORE}.`);
}

/** One JSON value. A field that is null on the first page, as `next` is on the last, comes after the items. */
export async function printPagesAsJson(name: OperationName, pages: AsyncIterable<Page>): Promise<void> {
  const { pages: field, bare }: Operation = operations[name];
  const member = (page: Page, key: string) => `${json(key)}:${json(page[key])}`;
  let late: string[] = [];
  let last: Page | undefined;
  let items = 0;
  for await (const page of pages) {
    if (!last) {
      const keys = Object.keys(page).filter((key) => key !== field);
      late = keys.filter((key) => key === 'next' || page[key] === null);
      const early = keys.filter((key) => !late.includes(key)).map((key) => member(page, key));
      await write(bare ? '[' : `{${[...early, `${json(field)}:[`].join(',')}`);
    }
    await write(
      itemsOf(name, page)
        .map((item) => `${items++ ? ',' : ''}\n${json(item)}`)
        .join(''),
    );
    last = page;
  }
  const end = items ? '\n]' : ']';
  await print([bare ? end : `${[end, ...late.map((key) => member(last as Page, key))].join(',')}}`]);
  // A bare array cannot hold `next`, so a note on standard error says that there is more.
  if (bare && last?.next) remark('note', 'yellow', `${MORE}, or go on with --cursor ${shellWord(last.next)}`);
}
