import type { OperationName } from '../../operations/table/index.ts';
import { outline } from './layout.ts';

export const render = (_name: OperationName, result: unknown, _context: object): Iterable<string> =>
  outline(result as object);
