// Finds the deployment's projects that no running server owns. To a server whose state directory was lost, its own
// former projects look just like another server's, so all that tells them apart is whether their owner's heart beats.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { copiesOfProject, copyClaims, projectClaims, wayBack } from './claims.ts';
import type { Upstream } from './connection.ts';
import { HEARTBEAT_MS, type Marker, readMarkers } from './installation.ts';

export const OWNERS_MS = 30_000;
const ABSENT_MS = 2 * HEARTBEAT_MS;
const POLL_MS = 250;

export interface UnownedProject {
  name: string;
  installation: string;
  /** The working copies that its live branches had. */
  copies: { alias: string; database: string }[];
  fix: string;
}

/** The heartbeat that each other installation has reached, for those that are not known to be gone. */
type Beats = Map<string, number>;

export class Owners {
  /** As of the last look. */
  unowned: UnownedProject[] = [];
  readonly #upstream: Upstream;
  readonly #installation: string;
  readonly #log: Logger;
  readonly #signal: AbortSignal;
  readonly #seen = new Map<string, { seq: number; sinceMs: number }>();
  #atStart: Beats | undefined;

  constructor(upstream: Upstream, installation: string, log: Logger, signal: AbortSignal) {
    this.#upstream = upstream;
    this.#installation = installation;
    this.#log = log;
    this.#signal = signal;
  }

  /**
   * A server that has just crashed looks alive, so this waits until each owner has shown a heartbeat, or is overdue.
   * A heartbeat counts if it came after this server's start, or after this call.
   */
  async findUnowned(since: 'start' | 'now'): Promise<UnownedProject[]> {
    let beats = await this.#look();
    this.#atStart ??= beats;
    const before = since === 'start' ? this.#atStart : beats;
    while (beats.entries().some(([id, seq]) => before.get(id) === seq)) {
      await sleep(POLL_MS, undefined, { signal: this.#signal });
      beats = await this.#look();
    }
    return this.unowned;
  }

  #isGone({ _id, home, seq, at }: Marker, own: Marker | undefined): boolean {
    const last = this.#seen.get(_id);
    const seen = last?.seq === seq ? last : { seq, sinceMs: performance.now() };
    this.#seen.set(_id, seen);
    const behindMs = at && own?.at ? (own.at.t - at.t) * 1000 : 0;
    return home === null || Math.max(performance.now() - seen.sinceMs, behindMs) > ABSENT_MS;
  }

  async #look(): Promise<Beats> {
    const claims = await projectClaims(this.#upstream).find().toArray();
    const foreign = claims.filter(({ installation }) => installation !== this.#installation);
    const ids = [...new Set(foreign.map(({ installation }) => installation))];
    const markers = ids.length > 0 ? await readMarkers(this.#upstream, [this.#installation, ...ids]) : [];
    const own = markers.find(({ _id }) => _id === this.#installation);
    const others = markers.filter((marker) => marker !== own && !this.#isGone(marker, own));
    const beats = new Map(others.map(({ _id, seq }) => [_id, seq]));

    const left = foreign.filter(({ installation }) => !beats.has(installation));
    const allCopies = left.length > 0 ? await copyClaims(this.#upstream).find().toArray() : [];
    const byOwner = Map.groupBy(allCopies, ({ installation }) => installation);
    const logged = new Set(this.unowned.map(({ name }) => name));
    this.unowned = left.map((claim) => {
      const copies = copiesOfProject(claim, byOwner.get(claim.installation) ?? []);
      return {
        name: claim._id,
        installation: claim.installation,
        copies: copies.map(({ alias, _id }) => ({ alias, database: _id })),
        fix: `If its server is only stopped, start it. ${wayBack(claim, copies)}`,
      };
    });
    for (const { name, fix, ...fields } of this.unowned)
      if (!logged.has(name)) this.#log.warn(fields, `No running server owns project ${name}. ${fix}`);
    return beats;
  }
}
