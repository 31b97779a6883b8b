import type { Settings } from '../base/settings.ts';
import type { Parts } from '../copies/parts.ts';
import type { Owners } from '../upstream/owners.ts';

/** A running server, as `server/start.ts` puts it together. */
export interface Tilde extends Parts {
  settings: Settings;
  owners: Owners;
}
