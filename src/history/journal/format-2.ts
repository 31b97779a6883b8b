/** Takes a journal from format 1 to format 2. */
export const FORMAT_2 = `
  -- JSON: the collections that a fork made anew because it began empty, as identities by name.
  ALTER TABLE branches ADD COLUMN emptied TEXT;
  -- Format 1 shows such a fork by a first transaction that creates collections.
  UPDATE branches AS b SET emptied = (
    SELECT nullif(json_group_object(name, collection), '{}') FROM marks WHERE branch = b.id AND op = 'create' AND txn = (
      SELECT min(lsn) FROM marks WHERE branch = b.id
    ) AND NOT EXISTS (SELECT 1 FROM blocks WHERE branch = b.id AND firstLsn < marks.lsn)
  ) WHERE parent IS NOT NULL AND floor <= base;
  -- Where GC has taken that, it shows by having inherited nothing but views.
  UPDATE branches AS b SET emptied = (
    SELECT nullif(json_group_object(name, collection), '{}') FROM snapshot_collections
    WHERE snapshot = (SELECT id FROM snapshots WHERE branch = b.id AND lsn > b.base ORDER BY lsn LIMIT 1)
      AND instr(spec, CAST('viewOn' AS BLOB)) = 0
    HAVING min(collection) > b.base
  ) WHERE parent IS NOT NULL AND floor > base;

  -- Why a change is withheld.
  ALTER TABLE changes ADD COLUMN problem TEXT;
  -- JSON: which of its branch's events a gated change takes in. Format 1 took them all.
  ALTER TABLE changes ADD COLUMN staging TEXT;
  UPDATE changes SET staging = '{"joined":true}' WHERE stage IN ('gated', 'committing');
  -- Events that have no LSNs yet, since they are inside a gated change or behind it.
  CREATE TABLE staged (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    branch INTEGER NOT NULL,
    lane TEXT NOT NULL CHECK (lane IN ('inside', 'behind')),
    clientsFrom TEXT,
    bytes INTEGER NOT NULL,
    data BLOB NOT NULL
  ) STRICT;
  CREATE INDEX staged_lane ON staged (branch, lane);
  CREATE INDEX staged_clients ON staged (branch) WHERE clientsFrom IS NOT NULL;
  -- The times at which a gated change was under way, and another writer may have reached its collections.
  CREATE TABLE mixed_changes (
    branch INTEGER NOT NULL,
    fromTime INTEGER NOT NULL,
    toTime INTEGER,
    -- The head at the first time, and at the second.
    before INTEGER NOT NULL,
    lsn INTEGER
  ) STRICT;
  CREATE INDEX mixed_changes_branch ON mixed_changes (branch, toTime);

  -- The first position that is known, where a project was adopted or imported.
  ALTER TABLE projects ADD COLUMN origin INTEGER NOT NULL DEFAULT 0;
  -- An adoption under writes has a second entry, outside any transaction, just above its first exact position. Where GC
  -- has taken the entries, all below the floor is refused but LSN 0, and main is younger than its project.
  UPDATE projects AS p SET origin = ifnull((
    SELECT ifnull(
      (SELECT max(lsn - (txn = 0)) FROM marks WHERE branch = b.id AND op IN ('adopt', 'import')),
      p.adopted IS NOT NULL OR b.createdAt <> p.createdAt
    ) FROM branches b WHERE project = p.id AND parent IS NULL
  ), 0);

  -- Format 1 kept documents, ids and values in operations' inputs, results and errors, and in their events.
  UPDATE operations SET
    input = json_replace(input, '$.put', '…', '$.delete', '…', '$.set', '…'),
    result = json_replace(result, '$.items', '…', '$.reasons', '…', '$.collections', '…', '$.input', '…');
  UPDATE operations
  SET result = json_replace(result, '$.message', 'The message is not kept, since it may quote a document.', '$.hint', '')
  WHERE result ->> 'code' NOT IN ('INVALID_REFERENCE', 'NOT_FOUND', 'ALREADY_EXISTS', 'IN_USE', 'PROTECTED');
  UPDATE events SET detail = json_replace(detail, '$.input.put', '…', '$.input.delete', '…', '$.input.set', '…')
  WHERE detail ->> 'name' IN ('write', 'merge.resolve');

  ALTER TABLE copies ADD COLUMN overwritten INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE copies ADD COLUMN unquiet INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE copies ADD COLUMN problem TEXT;
  ALTER TABLE copies ADD COLUMN rules TEXT;
  ALTER TABLE copies ADD COLUMN pending TEXT;
  ALTER TABLE copies ADD COLUMN loaded TEXT NOT NULL DEFAULT '[]';
  -- Format 1 did not record what these once held, or whether a write could still reach them. History builds them again.
  UPDATE copies SET role = 'dropping', branch = NULL, lsn = NULL WHERE role IN ('past', 'spare');
  CREATE TABLE copy_names (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    copy INTEGER NOT NULL,
    branch INTEGER NOT NULL,
    pin INTEGER
  ) STRICT;
  CREATE INDEX copy_names_copy ON copy_names (copy);

  ALTER TABLE branches ADD COLUMN earlierHeldExpiries TEXT NOT NULL DEFAULT '[]';
  ALTER TABLE branches ADD COLUMN frozen INTEGER NOT NULL DEFAULT 0;
  UPDATE branches SET frozen = 1 WHERE heldExpiries <> '[]';
  CREATE INDEX branches_login ON branches (project) WHERE login = 1 AND deleted = 0;

  ALTER TABLE blocks ADD COLUMN patches INTEGER NOT NULL DEFAULT 0;
  DROP INDEX blocks_collection;
  DROP INDEX blocks_lsn;
  CREATE INDEX blocks_collection ON blocks (branch, collection, lastLsn, firstLsn, entries, patches, bytes);
  CREATE INDEX blocks_lsn ON blocks (branch, lastLsn, firstLsn, entries, patches, bytes, stored);
  -- A document as one of its patches left it.
  CREATE TABLE folds (
    id INTEGER PRIMARY KEY,
    branch INTEGER NOT NULL,
    collection INTEGER NOT NULL,
    key TEXT NOT NULL,
    lsn INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    data BLOB NOT NULL
  ) STRICT;
  CREATE UNIQUE INDEX folds_key ON folds (branch, collection, key, lsn);
  CREATE INDEX folds_lsn ON folds (branch, lsn);
  -- JSON: what a partial merge brought, what a plan for one is to record, and what its preview asked for.
  ALTER TABLE marks ADD COLUMN part TEXT;
  CREATE INDEX marks_part ON marks (source) WHERE part IS NOT NULL AND source IS NOT NULL;
  ALTER TABLE plans ADD COLUMN part TEXT;
  ALTER TABLE plans ADD COLUMN asked TEXT;
  ALTER TABLE branches ADD COLUMN keptImages INTEGER NOT NULL DEFAULT 0;
  UPDATE branches SET keptImages = 1 WHERE id IN (SELECT branch FROM copies WHERE role IN ('settling', 'live'));

  -- JSON: how numbers and arrays merge.
  ALTER TABLE plans ADD COLUMN rules TEXT NOT NULL DEFAULT '{}';
  -- The target's head at the preview. Format 1 did not record it.
  ALTER TABLE plans ADD COLUMN targetLsn INTEGER;
  ALTER TABLE plans ADD COLUMN appliedThrough INTEGER NOT NULL DEFAULT 0;
  -- A CHECK can be widened only by replacing its column.
  DROP INDEX plans_open;
  ALTER TABLE plans RENAME COLUMN state TO earlier;
  ALTER TABLE plans ADD COLUMN state TEXT NOT NULL DEFAULT 'open' CHECK (state IN ('open', 'applied', 'stale', 'discarded'));
  UPDATE plans SET state = earlier;
  ALTER TABLE plans DROP COLUMN earlier;
  CREATE INDEX plans_open ON plans (source) WHERE state = 'open';
  ALTER TABLE resolutions RENAME COLUMN choice TO earlier;
  ALTER TABLE resolutions ADD COLUMN choice TEXT NOT NULL DEFAULT 'ours'
    CHECK (choice IN ('ours', 'theirs', 'value', 'remove', 'both'));
  UPDATE resolutions SET choice = earlier;
  ALTER TABLE resolutions DROP COLUMN earlier;

  ALTER TABLE projects ADD COLUMN lastCommand INTEGER NOT NULL DEFAULT 0;
  -- The commands that made a branch's entries.
  CREATE TABLE command_pages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    branch INTEGER NOT NULL,
    firstLsn INTEGER NOT NULL,
    lastLsn INTEGER NOT NULL,
    firstId INTEGER NOT NULL,
    lastId INTEGER NOT NULL,
    -- 1 if a merge brought them, with the ids that they had.
    merged INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    data BLOB NOT NULL
  ) STRICT;
  CREATE INDEX command_pages_lsn ON command_pages (branch, lastLsn, firstLsn, firstId, lastId, bytes);
  CREATE INDEX command_pages_id ON command_pages (branch, merged, lastId, id, firstId);
  -- Which pages hold a user, an application, a collection, or a command of some size.
  CREATE TABLE command_tags (
    branch INTEGER NOT NULL,
    tag TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    page INTEGER NOT NULL,
    PRIMARY KEY (branch, tag, epoch, page)
  ) STRICT, WITHOUT ROWID;
  -- For filtering the log: 0 if a block holds no delete, and its actors besides the branch's own, as JSON.
  ALTER TABLE blocks ADD COLUMN deletes INTEGER NOT NULL DEFAULT 1;
  ALTER TABLE blocks ADD COLUMN actors TEXT DEFAULT 'unknown';
  CREATE INDEX blocks_deletes ON blocks (branch, lastLsn, firstLsn, collection) WHERE deletes > 0;
  CREATE INDEX blocks_actors ON blocks (branch, lastLsn, firstLsn, collection, actors) WHERE actors IS NOT NULL;

  -- Hidden indexes that a branch's copy has, or is building, ahead of the change that adds them.
  CREATE TABLE prepared_indexes (
    id INTEGER PRIMARY KEY,
    branch INTEGER NOT NULL,
    collection INTEGER NOT NULL,
    name TEXT NOT NULL,
    spec BLOB NOT NULL
  ) STRICT;

  -- The manifest of who last changed each field of each document. Null where it has not been made, or nobody is known.
  ALTER TABLE snapshot_collections ADD COLUMN authors INTEGER;
  CREATE INDEX snapshot_collections_authors ON snapshot_collections (authors) WHERE authors IS NOT NULL;
  -- 1 once its busy collections have those manifests, and 2 once all have that need one.
  ALTER TABLE snapshots ADD COLUMN signed INTEGER NOT NULL DEFAULT 0;
  UPDATE snapshots SET signed = 2;
  CREATE INDEX snapshots_unsigned ON snapshots (lsn) WHERE signed = 0;
  -- A merge's transactions, until their entries have been given the source's authors.
  CREATE TABLE unsigned_merges (
    plan INTEGER NOT NULL,
    branch INTEGER NOT NULL,
    after INTEGER NOT NULL,
    upTo INTEGER NOT NULL,
    -- JSON: the runs of LSNs that are still to do.
    lsns TEXT NOT NULL,
    PRIMARY KEY (plan, after)
  ) STRICT;
  -- The author of each field, for the entries in which a merge brought those of several.
  CREATE TABLE signatures (
    id INTEGER PRIMARY KEY,
    branch INTEGER NOT NULL,
    firstLsn INTEGER NOT NULL,
    lastLsn INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    data BLOB NOT NULL
  ) STRICT;
  CREATE INDEX signatures_lsn ON signatures (branch, lastLsn);

  -- What each was about. Without a project it is only for those who see all projects.
  ALTER TABLE operations ADD COLUMN project INTEGER;
  ALTER TABLE operations ADD COLUMN branch INTEGER;
  ALTER TABLE events ADD COLUMN project INTEGER;
  ALTER TABLE branches ADD COLUMN mergeOnly INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE branches ADD COLUMN readOnlyLogin INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE branches ADD COLUMN strandedAt INTEGER;
  CREATE TABLE tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    hash BLOB NOT NULL UNIQUE,
    role TEXT NOT NULL CHECK (role IN ('read', 'develop', 'admin')),
    -- JSON: the ids of its projects, or null for all.
    projects TEXT NOT NULL,
    createdBy TEXT NOT NULL,
    createdAt INTEGER NOT NULL,
    expiresAt INTEGER
  ) STRICT;

  ALTER TABLE plans ADD COLUMN leftBy INTEGER;
  ALTER TABLE plans ADD COLUMN staleBecause TEXT;
  ALTER TABLE operations ADD COLUMN rules TEXT NOT NULL DEFAULT '{}';
  ALTER TABLE operations ADD COLUMN takes TEXT;
  ALTER TABLE operations ADD COLUMN leftPart INTEGER NOT NULL DEFAULT 0;
  -- A change that goes in batches, while it runs or is paused. Each batch is a row of changes meanwhile.
  CREATE TABLE online_changes (
    operation INTEGER PRIMARY KEY,
    branch INTEGER NOT NULL,
    plan INTEGER,
    undoes INTEGER,
    how TEXT NOT NULL,
    identities TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('running', 'stopping', 'paused')),
    phase TEXT NOT NULL CHECK (phase IN ('preparing', 'writing', 'finishing')),
    done INTEGER NOT NULL,
    ordinal INTEGER NOT NULL,
    batch TEXT,
    startLsn INTEGER NOT NULL,
    endLsn INTEGER NOT NULL
  ) STRICT;
  CREATE TABLE online_documents (
    operation INTEGER NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('waiting', 'made')),
    place INTEGER NOT NULL,
    collection INTEGER NOT NULL,
    before BLOB,
    after BLOB,
    PRIMARY KEY (operation, kind, place)
  ) STRICT;

  -- The projects whose main follows a source.
  CREATE TABLE sources (
    project INTEGER PRIMARY KEY,
    main INTEGER NOT NULL UNIQUE,
    shown TEXT NOT NULL,
    branch INTEGER,
    place TEXT NOT NULL,
    identity TEXT NOT NULL,
    currentAt INTEGER NOT NULL,
    stale TEXT NOT NULL DEFAULT 'refuse'
  ) STRICT;
  CREATE TABLE masks (project INTEGER PRIMARY KEY, text TEXT NOT NULL, words TEXT NOT NULL) STRICT;
  -- 1 for the read-only copy that keeps up with a followed head.
  ALTER TABLE copies ADD COLUMN mirror INTEGER NOT NULL DEFAULT 0;

  CREATE TABLE erasures (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL,
    -- JSON: the names that the collection has had, and its identities.
    names TEXT NOT NULL,
    collections TEXT NOT NULL,
    -- An array of _id documents, until all else that held them has been rewritten.
    ids BLOB,
    -- It covers the versions up to here. Null until it has taken effect.
    lsn INTEGER,
    finished INTEGER NOT NULL DEFAULT 0
  ) STRICT;
  CREATE INDEX erasures_project ON erasures (project);
  CREATE INDEX erasures_unfinished ON erasures (id) WHERE finished = 0;
  CREATE TABLE erased_keys (hash BLOB NOT NULL, erasure INTEGER NOT NULL, PRIMARY KEY (hash, erasure)) STRICT, WITHOUT ROWID;
  `;
