// Every place in the state directory, and what an erasure does where one can hold a document or a key. A test fails when
// a table, a column or an entry is missing here. Whoever adds one that holds either must also make erasure reach it.

interface Table {
  /** The columns that hold only numbers, names, definitions and credentials' hashes. */
  plain: string;
  holding?: Record<string, string>;
}

export const PLACES: Record<string, Table> = {
  meta: { plain: 'key value' },
  projects: { plain: 'id name stage lastLsn adopted spares retentionMs maxBytes createdAt origin lastCommand' },
  branches: {
    plain:
      'id project name deleted parent base head tip tipTime open floor floorTime actor sandbox login protected heldExpiries expiresAt createdAt emptied earlierHeldExpiries frozen keptImages mergeOnly readOnlyLogin strandedAt',
  },
  blocks: {
    plain: 'id branch collection name firstLsn lastLsn firstTime lastTime entries bytes stored patches deletes actors',
    holding: { data: 'Its entries keep their LSNs and stamps, and lose their images.' },
  },
  block_keys: {
    plain: 'branch collection epoch block',
    holding: { hash: 'Deleted, unless another key of the block has that hash.' },
  },
  marks: { plain: 'branch lsn op time txn actor collection name source target detail spec part' },
  gaps: { plain: 'id branch collection name fromLsn toLsn reason certain misses' },
  pins: { plain: 'id branch name lsn createdAt' },
  snapshots: { plain: 'id branch lsn writtenBytes createdAt signed' },
  snapshot_collections: { plain: 'snapshot collection name manifest spec authors' },
  manifests: { plain: 'id documents bytes stored chunks' },
  manifest_chunks: { plain: 'manifest chunk', holding: { lastKey: 'The chunk is replaced and swept.' } },
  chunks: {
    plain: 'id documents bytes stored',
    holding: { firstKey: 'The chunk is replaced and swept.', hash: 'The chunk is replaced and swept.' },
  },
  copies: {
    plain:
      'id project database role branch lsn used since generation changedAt overwritten unquiet problem rules pending loaded mirror',
  },
  actors: { plain: 'project name' },
  changes: {
    plain: 'branch operation session actor marks plan undoes stage startLsn endLsn staging',
    holding: { problem: 'An erasure takes effect only while no change is under way, so there are none.' },
  },
  bypasses: { plain: 'branch lsn' },
  operations: {
    plain: 'id name caller startedAt durationMs outcome inverse undoneBy pinned project branch rules takes leftPart',
    holding: { input: '`digest.ts` lets no document or id in.', result: '`digest.ts` lets no document or id in.' },
  },
  outputs: {
    plain: 'id operation name project manifest records bytes stored truncated agedOut leaseUntil usedAt',
    holding: {
      preview: 'Its records are removed, or the whole plan is.',
      data: 'Its records are removed, or the whole plan is.',
    },
  },
  plans: {
    plain:
      'id leftBy staleBecause project source sourceLsn sourceAlias actor target targetAlias bases conflicts overview appliedBy createdAt part asked rules targetLsn appliedThrough state',
  },
  resolutions: { plain: 'plan conflict choice', holding: { value: 'Deleted with a plan that holds it.' } },
  events: { plain: 'seq time type operation project', holding: { detail: '`digest.ts` lets no document or id in.' } },
  staged: {
    plain: 'id branch lane clientsFrom bytes',
    holding: { data: 'An erasure takes effect only while no change is under way, so there are none.' },
  },
  mixed_changes: { plain: 'branch fromTime toTime before lsn' },
  copy_names: { plain: 'id name copy branch pin' },
  folds: {
    plain: 'id branch collection lsn bytes',
    holding: { key: 'The row is deleted.', data: 'The row is deleted.' },
  },
  command_pages: {
    plain: 'id branch firstLsn lastLsn firstId lastId merged bytes',
    holding: { data: 'Shapes lose its id, and a command that wrote nothing else loses its shape.' },
  },
  command_tags: { plain: 'branch tag epoch page' },
  prepared_indexes: { plain: 'id branch collection name spec' },
  unsigned_merges: { plain: 'plan branch after upTo lsns' },
  signatures: { plain: 'id branch firstLsn lastLsn bytes', holding: { data: 'Those of its entries are removed.' } },
  tokens: { plain: 'id name hash role projects createdBy createdAt expiresAt' },
  online_changes: {
    plain: 'operation branch plan undoes how identities state phase done ordinal batch startLsn endLsn',
  },
  online_documents: {
    plain: 'operation kind place collection',
    holding: {
      before: 'A paused change that holds it is given up.',
      after: 'A paused change that holds it is given up.',
    },
  },
  sources: { plain: 'project main shown branch place identity currentAt stale' },
  masks: { plain: 'project text words' },
  erasures: {
    plain: 'id project names collections lsn finished',
    holding: { ids: 'Cleared once all else has been rewritten.' },
  },
  erased_keys: { plain: 'erasure', holding: { hash: 'It stays, so that a source cannot bring the document back.' } },
};

/** Null for those that hold no document and no key. */
export const STATE_ENTRIES: Record<string, string | null> = {
  'journal.db': 'Its tables are above. Its free pages are given back, and the gaps in the others are overwritten.',
  'journal.db-wal': 'Emptied.',
  cas: 'The chunks of snapshots, authors and outputs are replaced, and swept with any stray or unfinished one.',
  cache: 'A chunk leaves it when it is swept.',
  spill: 'Its files belong to reads and backups, which an erasure waits for. A start empties it.',
  mongodb: 'The embedded server. The document is deleted from its databases, and its oplog and files are out of reach.',
  'journal.db-shm': null,
  'journal.db-replica': null,
  lock: null,
  token: null,
  address: null,
  'certificate-path': null,
  'secrets.key': null,
};

/** What a cluster has besides its leader's state directory. */
export const CLUSTER_PLACES: Record<string, string> = {
  replica:
    'A new base is written from the cleared journal, and every earlier segment is deleted. A single server deletes all.',
  'journal.db': "That base overwrites each page of a standby's file, and cuts it to length.",
  'journal.db-wal': 'A former leader deletes its log as it first catches up. A standby has none.',
  cas: 'Emptied once the first node has moved its chunks to the store.',
  cache: 'A former leader empties it as it first catches up. A standby reads no chunk.',
  spill: 'Emptied with the cache. It holds a journal only while that is being rebuilt.',
};
