/** MongoDB's own limit for a message. */
export const MAX_FRAME_BYTES = 48_000_000;
/**
 * `hello` advertises this much less than MongoDB does, for names to grow into. A name grows by 62 bytes at most, and
 * only a `bulkWrite` repeats it, once for each collection.
 */
export const NAME_ROOM_BYTES = 1_000_000;
/** How deep the proxy follows pipelines, filters and plans. MongoDB stops at this depth too. */
export const MAX_DEPTH = 200;
/** In one document or list that the proxy has to look through. Users' own documents are skipped whole. */
export const MAX_FIELDS = 1_000_000;

export const LIMITS = {
  connections: 10_000,
  /** Room for the largest Kerberos ticket. */
  frameBytesBeforeLogin: 65_536,
  /** Until a connection's first request has arrived. */
  handshakeMs: 10_000,
  /** Drivers' monitors never log in, so this is well above their heartbeat. */
  idleBeforeLoginMs: 120_000,
  /** How long a new connection waits for a primary. */
  primaryWaitMs: 30_000,
  /** A member that leaves `hello` unanswered for this long counts as frozen. */
  memberSilenceMs: 10_000,
  /** How long a write that no driver repeats may still get its reply from a former primary. */
  lastReplyMs: 2000,
  /** For the proxy's own commands on a client's connection. */
  errandMs: 10_000,
  /** The first try at shutting a gate waits this long for the commands in flight, and each later one this much longer. */
  gateMs: 1000,
  /** How long a command without `maxTimeMS` is held at a shut gate, and for a checkout. */
  gateWaitMs: 30_000,
  checkoutWaitMs: 120_000,
  /** The same at a router whose lease has run out. */
  leaseWaitMs: 30_000,
  /** The same for a secondary that lacks Tilde's last change to a branch. */
  secondaryWaitMs: 30_000,
  /** A router that has been out of its cluster for this long refuses `hello`, so that drivers choose another. */
  shunMs: 5000,
  /** On close: first for open transactions, then as long again for commands. */
  drainMs: 10_000,
  /** Past this many, the cursor unused for the longest is forgotten. */
  cursors: 100_000,
  /** As MongoDB's default timeout. An older cursor no longer counts as a user of its database. */
  cursorIdleMs: 600_000,
  transactions: 100_000,
  /** Five times MongoDB's default lifetime. */
  transactionIdleMs: 300_000,
  /** How often the time limits on idle things are checked. */
  sweepMs: 1000,
};

export type Limits = typeof LIMITS;
