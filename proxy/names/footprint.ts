// The collections that a request touches, which is all that it waits for on a copy that is still being loaded.
import { shownName } from '../../src/base/catalog/collection.ts';
import type { Footprint, Route } from '../contract.ts';
import type { Request } from '../request.ts';
import type { Binding } from '../routes.ts';
import type { Field } from '../wire/message.ts';

const named = (names: string) => new Set(names.toLowerCase().split(' '));

/** An `explain` touches what its inner command does, and a `bulkWrite` what its namespaces name. */
const TOUCH_NOTHING = named(
  'ping buildInfo hostInfo serverStatus features whatsmyuri isdbgrid listCommands getParameter getLog connectionStatus ' +
    'startSession refreshSessions endSessions killSessions getMore killCursors commitTransaction abortTransaction ' +
    'explain bulkWrite',
);

/** Besides the one that the command's own value names, the inspectors add those of pipelines. */
const TOUCH_THEIR_OWN = named(
  'find count distinct aggregate mapReduce insert update delete findAndModify create createIndexes collMod drop ' +
    'dropIndexes listIndexes listSearchIndexes collStats validate',
);

/** What one request lacks, by copy. */
export class Lacks {
  readonly #byDatabase = new Map<string, { binding: Binding; footprint: Footprint }>();

  #of(binding: Binding, { database }: Route): Footprint {
    const lack = this.#byDatabase.get(database) ?? { binding, footprint: { collections: [], listing: false } };
    this.#byDatabase.set(database, lack);
    return lack.footprint;
  }

  /** With no name, it may touch any collection. */
  addCollection(binding: Binding, route: Route, given: string | undefined): void {
    const name = given && shownName(given);
    // Such as `system.views`, which tells of other collections.
    if (name === undefined || name.startsWith('system.')) this.#of(binding, route).collections = 'all';
    else if (route.pending.includes(name)) {
      const { collections } = this.#of(binding, route);
      if (collections !== 'all' && !collections.includes(name)) collections.push(name);
    }
  }

  addListing(binding: Binding, route: Route): void {
    if (!route.listed) this.#of(binding, route).listing = true;
  }

  get first(): { binding: Binding; footprint: Footprint } | undefined {
    return this.#byDatabase.values().next().value;
  }
}

/** For the request's own database. A command that is not known to stay within some collections touches all. */
export function touchByCommand(request: Request, command: string, body: Field): void {
  const { message, home } = request;
  const name = command.toLowerCase();
  if (TOUCH_NOTHING.has(name)) return;
  if (name === 'listcollections') return request.list();
  // What a view stands on is loaded before the view is, so that a command on a view needs only the view.
  const definesView = name !== 'aggregate' && (message.get(body, 'viewOn') ?? message.get(body, 'pipeline'));
  request.touch(home, TOUCH_THEIR_OWN.has(name) && !definesView ? message.text(message.first(body)) : undefined);
}
