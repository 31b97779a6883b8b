// The few operations that the action calls. The table that declares them needs a library, so their routes are repeated.
import { hasCode } from '../../base/errors.ts';
import type { OutputOf, operations } from '../../operations/table/index.ts';
import type { ArgumentsOf } from '../client/client.ts';
import { findEndpoint, type ServerOptions } from '../client/endpoint.ts';
import { call } from '../client/exchange.ts';
import type { Route } from '../http/protocol.ts';
import { input, required } from './runner.ts';

export const ROUTES = {
  status: { effect: 'read', http: ['GET', '/status'] },
  diff: { effect: 'read', http: ['GET', '/refs/:ref/diff'] },
  'sandbox.create': { effect: 'change', http: ['POST', '/projects/:project/sandboxes'] },
  'sandbox.extend': { effect: 'change', http: ['PUT', '/branches/:alias/expiry'] },
  'branch.credentials': { effect: 'change', http: ['POST', '/branches/:alias/credentials'] },
  'branch.delete': { effect: 'destroy', http: ['DELETE', '/branches/:alias'] },
  'branch.list': { effect: 'read', http: ['GET', '/projects/:project/branches'] },
  'pin.list': { effect: 'read', http: ['GET', '/projects/:project/pins'] },
  'pin.delete': { effect: 'destroy', http: ['DELETE', '/pins/:ref'] },
} satisfies Partial<Record<keyof typeof operations, Route>>;

export const serverOptions = (): ServerOptions => ({
  server: required('server'),
  token: required('token'),
  caFile: input('ca-file'),
});

export const send = async <Name extends keyof typeof ROUTES>(name: Name, given: ArgumentsOf<Name>) =>
  (await call(findEndpoint(serverOptions()), ROUTES[name], given, 'client')) as OutputOf<Name>;

export function unlessMissing<Result>(sent: Promise<Result>): Promise<Result | undefined> {
  return sent.catch((error: unknown) => (hasCode(error, 'NOT_FOUND') ? undefined : Promise.reject(error)));
}

export const branchAt = async (alias: string) =>
  (await unlessMissing(send('status', { alias }))) as Extract<OutputOf<'status'>, { alias: string }> | undefined;
