// What the package exports. Nothing that it imports is native, so it loads wherever a test suite runs.
export type { Progress } from '../../base/async/task.ts';
export { type ErrorCode, TildeError } from '../../base/errors.ts';
export type { OperationName, OutputOf } from '../../operations/table/index.ts';
export {
  type ArgumentsOf,
  type Client,
  createClient,
  type ItemOf,
  type Sandbox,
  type SandboxOptions,
} from './client.ts';
export type { ServerOptions } from './endpoint.ts';
export type { FollowOptions, TildeEvent } from './paging.ts';
export type { CallOptions } from './transport.ts';
