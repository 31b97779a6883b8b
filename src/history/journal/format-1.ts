/** The journal of the first release. It never changes. */
export const FORMAT_1 = `
  CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

  CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL COLLATE NOCASE,
    -- Only a ready project can be named by users. A restart removes the others.
    stage TEXT NOT NULL CHECK (stage IN ('creating', 'ready', 'deleting', 'deleted')),
    lastLsn INTEGER NOT NULL DEFAULT 0,
    adopted TEXT,
    spares INTEGER NOT NULL DEFAULT 0,
    retentionMs INTEGER NOT NULL,
    maxBytes INTEGER,
    createdAt INTEGER NOT NULL
  ) STRICT;
  CREATE UNIQUE INDEX projects_name ON projects (name) WHERE stage <> 'deleted';

  CREATE TABLE branches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL,
    name TEXT NOT NULL COLLATE NOCASE,
    -- 1 until its history has been reclaimed. Then the row goes, or stays as 2 where a merge still refers to it.
    deleted INTEGER NOT NULL DEFAULT 0,
    parent INTEGER,
    base INTEGER NOT NULL,
    head INTEGER NOT NULL,
    -- Above the head while the first part of a transaction is stored and the rest is not.
    tip INTEGER NOT NULL,
    tipTime INTEGER NOT NULL DEFAULT 0,
    -- JSON: that transaction's stamp and origin.
    open TEXT,
    floor INTEGER NOT NULL DEFAULT 0,
    floorTime INTEGER NOT NULL DEFAULT 0,
    actor TEXT NOT NULL,
    sandbox INTEGER NOT NULL DEFAULT 0,
    -- 1 while a user of its own may exist upstream.
    login INTEGER NOT NULL DEFAULT 0,
    protected INTEGER NOT NULL DEFAULT 0,
    heldExpiries TEXT NOT NULL DEFAULT '[]',
    expiresAt INTEGER,
    createdAt INTEGER NOT NULL
  ) STRICT;
  CREATE UNIQUE INDEX branches_name ON branches (project, name) WHERE deleted = 0;
  CREATE INDEX branches_parent ON branches (parent);
  CREATE INDEX branches_expiry ON branches (expiresAt) WHERE expiresAt IS NOT NULL AND deleted = 0;

  -- Entries about documents, packed and compressed.
  CREATE TABLE blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    branch INTEGER NOT NULL,
    collection INTEGER NOT NULL,
    name TEXT NOT NULL,
    firstLsn INTEGER NOT NULL,
    lastLsn INTEGER NOT NULL,
    firstTime INTEGER NOT NULL,
    lastTime INTEGER NOT NULL,
    entries INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    data BLOB NOT NULL
  ) STRICT;
  CREATE INDEX blocks_collection ON blocks (branch, collection, lastLsn, firstLsn, entries, bytes);
  CREATE INDEX blocks_lsn ON blocks (branch, lastLsn, firstLsn, entries, bytes, stored);
  CREATE INDEX blocks_time ON blocks (branch, firstTime, firstLsn);

  -- Which blocks hold a document. The epoch comes before the hash so that a commit dirties few pages.
  CREATE TABLE block_keys (
    branch INTEGER NOT NULL,
    collection INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    hash INTEGER NOT NULL,
    block INTEGER NOT NULL,
    PRIMARY KEY (branch, collection, epoch, hash, block)
  ) STRICT, WITHOUT ROWID;

  -- All other entries: catalog changes, resets, gaps.
  CREATE TABLE marks (
    branch INTEGER NOT NULL,
    lsn INTEGER NOT NULL,
    op TEXT NOT NULL,
    time INTEGER NOT NULL,
    txn INTEGER NOT NULL,
    actor TEXT NOT NULL,
    collection INTEGER,
    name TEXT,
    source INTEGER,
    target INTEGER,
    detail TEXT,
    spec BLOB,
    PRIMARY KEY (branch, lsn)
  ) STRICT;
  CREATE INDEX marks_op ON marks (branch, op, lsn);
  CREATE INDEX marks_name ON marks (branch, name, collection);
  CREATE INDEX marks_source ON marks (source, branch) WHERE source IS NOT NULL;
  CREATE INDEX marks_time ON marks (branch, time, lsn);

  CREATE TABLE gaps (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    branch INTEGER NOT NULL,
    collection INTEGER,
    name TEXT,
    fromLsn INTEGER NOT NULL,
    toLsn INTEGER,
    reason TEXT NOT NULL,
    certain INTEGER NOT NULL,
    misses INTEGER NOT NULL DEFAULT 0
  ) STRICT;
  CREATE INDEX gaps_branch ON gaps (branch, toLsn);

  CREATE TABLE pins (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    branch INTEGER NOT NULL,
    name TEXT NOT NULL COLLATE NOCASE,
    lsn INTEGER NOT NULL,
    createdAt INTEGER NOT NULL,
    UNIQUE (branch, name)
  ) STRICT;

  CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    branch INTEGER NOT NULL,
    -- Null once retired: new readers pass it by, and it goes when the earlier ones have finished.
    lsn INTEGER,
    writtenBytes INTEGER NOT NULL,
    createdAt INTEGER NOT NULL,
    UNIQUE (branch, lsn)
  ) STRICT;
  CREATE TABLE snapshot_collections (
    snapshot INTEGER NOT NULL,
    collection INTEGER NOT NULL,
    name TEXT NOT NULL,
    manifest INTEGER NOT NULL,
    spec BLOB NOT NULL,
    PRIMARY KEY (snapshot, collection)
  ) STRICT;
  CREATE INDEX snapshot_collections_manifest ON snapshot_collections (manifest);
  CREATE TABLE manifests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    documents INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    stored INTEGER NOT NULL DEFAULT 0,
    chunks INTEGER NOT NULL DEFAULT 0
  ) STRICT;
  CREATE TABLE manifest_chunks (
    manifest INTEGER NOT NULL,
    lastKey TEXT NOT NULL,
    chunk INTEGER NOT NULL,
    PRIMARY KEY (manifest, lastKey)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX manifest_chunks_chunk ON manifest_chunks (chunk);
  CREATE TABLE chunks (
    id INTEGER PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    firstKey TEXT NOT NULL,
    documents INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    stored INTEGER NOT NULL
  ) STRICT;

  CREATE TABLE copies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL,
    database TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL CHECK (role IN ('moving', 'settling', 'live', 'past', 'spare', 'dropping')),
    branch INTEGER,
    -- Null for a live copy, which is at its branch's head.
    lsn INTEGER,
    used INTEGER NOT NULL DEFAULT 0,
    -- The cluster time of its last handover.
    since TEXT,
    -- Changes with each move. The upstream holds it too, so that a stale journal shows.
    generation TEXT,
    changedAt INTEGER NOT NULL
  ) STRICT;
  CREATE UNIQUE INDEX copies_live ON copies (branch) WHERE role IN ('settling', 'live');
  CREATE INDEX copies_project ON copies (project, role);

  -- The labels that Tilde's own changes have carried.
  CREATE TABLE actors (project INTEGER NOT NULL, name TEXT NOT NULL, PRIMARY KEY (project, name)) STRICT, WITHOUT ROWID;

  -- A change that Tilde is making to a live branch, until its outcome has been recorded.
  CREATE TABLE changes (
    branch INTEGER PRIMARY KEY,
    operation INTEGER NOT NULL,
    -- Its session upstream, by which capture knows who wrote.
    session TEXT NOT NULL,
    actor TEXT NOT NULL,
    -- JSON: the entries that end its transaction, such as a merge's record.
    marks TEXT NOT NULL,
    -- The plan that it applies, and the operation that it reverses.
    plan INTEGER,
    undoes INTEGER,
    stage TEXT NOT NULL CHECK (stage IN ('transaction', 'gated', 'committing', 'done')),
    startLsn INTEGER NOT NULL,
    endLsn INTEGER
  ) STRICT;

  -- The entries among a gated change's own that came from a writer past the proxy.
  CREATE TABLE bypasses (branch INTEGER NOT NULL, lsn INTEGER NOT NULL, PRIMARY KEY (branch, lsn)) STRICT, WITHOUT ROWID;

  CREATE TABLE operations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    caller TEXT NOT NULL,
    input TEXT NOT NULL,
    startedAt INTEGER NOT NULL,
    durationMs INTEGER,
    outcome TEXT NOT NULL CHECK (outcome IN ('running', 'succeeded', 'failed', 'interrupted')),
    result TEXT,
    -- JSON: the steps that reverse it, oldest first.
    inverse TEXT NOT NULL DEFAULT '[]',
    undoneBy INTEGER,
    pinned INTEGER NOT NULL DEFAULT 0
  ) STRICT;
  CREATE INDEX operations_pinned ON operations (id) WHERE pinned = 1;
  CREATE INDEX operations_running ON operations (id) WHERE outcome = 'running';

  -- A list of records that an operation made. A small one is in its row, a large one in the chunks of a manifest.
  CREATE TABLE outputs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    operation INTEGER NOT NULL,
    name TEXT NOT NULL,
    project INTEGER NOT NULL,
    manifest INTEGER,
    records INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    truncated INTEGER NOT NULL,
    agedOut INTEGER NOT NULL DEFAULT 0,
    leaseUntil INTEGER NOT NULL,
    usedAt INTEGER NOT NULL,
    preview TEXT NOT NULL,
    data BLOB,
    UNIQUE (operation, name)
  ) STRICT;
  CREATE INDEX outputs_manifest ON outputs (manifest) WHERE manifest IS NOT NULL;
  CREATE INDEX outputs_kept ON outputs (project, usedAt) WHERE agedOut = 0;

  -- A plan's id is that of the preview that made it, and its records are that operation's outputs.
  CREATE TABLE plans (
    id INTEGER PRIMARY KEY,
    project INTEGER NOT NULL,
    source INTEGER NOT NULL,
    sourceLsn INTEGER NOT NULL,
    sourceAlias TEXT NOT NULL,
    actor TEXT NOT NULL,
    target INTEGER NOT NULL,
    targetAlias TEXT NOT NULL,
    bases TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('open', 'applied', 'stale')),
    conflicts INTEGER NOT NULL,
    overview TEXT NOT NULL,
    appliedBy INTEGER,
    createdAt INTEGER NOT NULL
  ) STRICT;
  CREATE INDEX plans_open ON plans (source) WHERE state = 'open';
  CREATE INDEX plans_project ON plans (project, id);
  CREATE TABLE resolutions (
    plan INTEGER NOT NULL,
    conflict INTEGER NOT NULL,
    choice TEXT NOT NULL CHECK (choice IN ('ours', 'theirs', 'value', 'remove')),
    -- A document with the value as its one field.
    value BLOB,
    PRIMARY KEY (plan, conflict)
  ) STRICT;

  CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    time INTEGER NOT NULL,
    type TEXT NOT NULL,
    operation INTEGER,
    detail TEXT NOT NULL
  ) STRICT;
  `;
