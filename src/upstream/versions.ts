import { TildeError } from '../base/errors.ts';
import type { Upstream } from './connection.ts';

const NEWEST_TESTED_MAJOR = 8;

export const versionOf = ({ version }: Upstream): string => version.slice(0, 3).join('.');

export const isUntested = ({ version }: Upstream): boolean => (version[0] ?? 0) > NEWEST_TESTED_MAJOR;

/** A new major version can store data in a way that Tilde would not notice, as 9.0 does with time series. */
export function checkTested(upstream: Upstream, allowUntested: boolean): void {
  if (allowUntested || !isUntested(upstream)) return;
  throw new TildeError(
    'UNSUPPORTED',
    `${upstream.shown} runs MongoDB ${versionOf(upstream)}, and this Tilde is untested past ${NEWEST_TESTED_MAJOR}.x.`,
    'Upgrade Tilde, or accept the risk with `tilde serve --allow-untested-mongodb`.',
  );
}
