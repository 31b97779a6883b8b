import type { z } from 'zod';
import type { Task } from '../../base/async/task.ts';
import type { Access } from '../../features/access/access.ts';

/** What an operation does to stored state. All but `read` are journaled before they run. */
type Effect = 'read' | 'change' | 'destroy';

export interface Operation<Input extends z.ZodObject = z.ZodObject, Output extends z.ZodType = z.ZodType> {
  summary: string;
  effect: Effect;
  /** Arguments in lower camel case. Each has a description, which is its help text. */
  input: Input;
  /** The arguments that the CLI takes by position, in order. The rest are flags. */
  positional: readonly string[];
  /** The method and the path under `/api/v1`. A `:name` is an argument; the rest go in the query or the body. */
  http: readonly ['GET' | 'POST' | 'PATCH' | 'PUT' | 'DELETE', string];
  output: Output;
  /**
   * For a paged result, the field that holds the items. Such an operation takes `limit` and `cursor`, and returns
   * `next` (null on the last page). A page may hold fewer than `limit` items and still have a next one.
   */
  pages?: string;
  /** The CLI's `--json` prints the items alone, as an array. */
  bare?: boolean;
  /** Arguments to the command, for its help. */
  examples: readonly string[];
}

export const define = <Input extends z.ZodObject, Output extends z.ZodType>(
  operation: Operation<Input, Output>,
): Operation<Input, Output> => operation;

/** Who asked, and how to keep in touch with them while the operation runs. */
export interface Call extends Task {
  /** The way in, such as `cli` or `http`, and after a colon the login or the token. */
  caller: string;
  access: Access;
}

/** Checks the input and the caller's access, journals the operation if it changes something, and runs it. Rejects with a `TildeError`. */
export type Invoke = (name: string, input: unknown, call: Call) => Promise<unknown>;
