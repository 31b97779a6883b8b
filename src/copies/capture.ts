import type { TildeError } from '../base/errors.ts';
import { withheldOn } from '../history/changes.ts';
import { openGaps } from '../history/gaps.ts';
import type { Journal } from '../history/journal/journal.ts';
import { capturedCopy } from './copy.ts';

/** Capture, as the rest of Tilde sees it. */
export interface Capture {
  /**
   * Resolves once every write made so far is in the journal, and what these branches are known to have missed has been
   * rescanned or has failed to be. It rejects if capture makes no progress for a while.
   */
  barrier(branches?: readonly number[]): Promise<unknown>;
  /**
   * As the barrier, but a write may still be waiting for its author, or for its LSN behind a gated change. With `writtenAt`
   * it may wait only for the write of one document at that cluster time, and then returns the time that capture has reached.
   */
  stored(branches: readonly number[], writtenAt?: bigint): Promise<bigint | undefined>;
  /** Gives their LSNs to the staged events whose turn it is. It yields the thread, and waits out a full disk. */
  appendStaged(branch: number): Promise<void>;
  /**
   * Runs `action` where the stream passes a fresh marker, in the transaction that saves that place. Only there may a
   * copy start or stop being captured. The action may touch nothing but the journal. It waits out any outage.
   */
  at<Result>(action: (clusterTime: bigint, timeMs: number) => Result): Promise<Result>;
  /** Compares all of a live copy with its history, and logs the difference. */
  rescan(branch: number): Promise<void>;
  /** Has a branch's catalog and open gaps looked at soon. */
  inspect(branch: number): void;
  /** Compares a few of the documents that have been updated since the last call with MongoDB. A mismatch is a gap. */
  compareSample(): Promise<void>;
  /** Since the start. Mismatches include the patches that a reader found not to fit. */
  audited(): { compared: number; mismatches: number };
  /** Why the stream has stopped, or why a branch's rescan fails. Null if all is well. */
  problem(branch?: number): string | null;
  /** Why the stream has stopped. */
  stopReason(): TildeError | undefined;
  lagSeconds(): number;
  /** Document and catalog events stored since the start. */
  entries(): number;
  /** So many of those have been matched with the command that made them. */
  authored(): number;
}

/** Whether a live branch's history may lack some of what its copy holds. */
export const isDegraded = ({ journal, capture }: { journal: Journal; capture: Capture }, branch: number): boolean =>
  capture.problem(branch) !== null ||
  openGaps(journal, branch).length > 0 ||
  withheldOn(journal, branch) !== undefined ||
  !!capturedCopy(journal, branch)?.problem;
