import type { InputOf, OperationName, OutputOf } from '../../../operations/table/index.ts';

export interface Context<Input> {
  /** As it was typed, without defaults. */
  input: Input;
  /** False for the later pages of a list. */
  first: boolean;
}

/** For each operation, the lines that show its result, or one page of it. */
export type Views = {
  [Name in OperationName]?: (result: OutputOf<Name>, context: Context<Partial<InputOf<Name>>>) => Iterable<string>;
};
