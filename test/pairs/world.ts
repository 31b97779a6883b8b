// The project on which a pair runs, and a plain model of it: the ids that each branch and pin holds.
import { uniqueName } from '../support/tilde.ts';

/** Enough that a spare is cheaper than a new copy. All later ids sort among them, so looking one up reads their chunk. */
const FIRST_IDS = Array.from({ length: 40 }, (_, n) => `${n % 2 ? 'a' : 'z'} ${n}`);

/** Its keys are references without the project, such as `work` and `main:kept`. */
export class Model extends Map<string, string[]> {
  /** An order of operations that needs what is gone cannot have been the real one. */
  need(name) {
    if (!this.has(name)) throw new RangeError(`There is no ${name}.`);
    return this.get(name);
  }

  add(name, ...ids) {
    this.set(name, [...new Set([...this.need(name), ...ids])]);
  }

  remove(name, id) {
    this.set(
      name,
      this.need(name).filter((each) => each !== id),
    );
  }

  override toString() {
    const shown = (ids) => {
      const first = ids.filter((id) => FIRST_IDS.includes(id)).length;
      return [`${first} first`, ...ids.filter((id) => !FIRST_IDS.includes(id)).sort()].join(', ');
    };
    return [...this.keys()]
      .sort()
      .map((name) => `${name} (${shown(this.get(name))})`)
      .join('; ');
  }
}

export const idsOf = (documents) => documents.map(({ _id }) => _id);

/**
 * `main` has a pin with an open cursor, and a later write. Its fork `work` is live, and has two writes, with the position
 * `middle` between them. The traits: `adopted` is main; `ttl` gives an index that runs; `frozen` suspends it on `work`.
 */
export async function buildWorld(rig, traits) {
  const { run, app, root } = rig;
  const project = uniqueName();
  const model = new Model();
  const ref = (name) => `${project}~${name}`;
  const items = (name) => app.db(ref(name)).collection('items');
  const world = {
    ...{ project, run, ref, items, model, traits, directory: rig.directory },
    head: async (name) => (await run('status', { alias: ref(name) })).head,
    async insert(name, _id) {
      await items(name).insertOne({ _id });
      model.add(name, _id);
    },
    /** The head as it is now, to be named later. */
    here: async (name) => ({ lsn: await world.head(name), ids: model.need(name) }),
    async fork(name, from) {
      await run('branch.create', { alias: ref(name), from: ref(from) });
      model.set(name, model.need(from));
    },
    async pin(branch, name, { lsn, ids }) {
      await run('pin.create', { ref: ref(`${branch}:${lsn}`), name });
      model.set(`${branch}:${name}`, ids);
    },
  };

  const first = FIRST_IDS.map((_id) => ({ _id }));
  if (traits.adopted) await root.db(project).collection('items').insertMany(first);
  await run('project.create', { name: project, ...(traits.adopted && { adopt: project }) });
  await root.db('admin').command({ updateUser: 'app', roles: [`tildeReadWrite:${project}`] });
  if (!traits.adopted) await items('main').insertMany(first);
  model.set('main', FIRST_IDS);
  if (traits.ttl || traits.frozen) await items('main').createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  const early = await world.here('main');
  // Reads then go to the store, where they can be held.
  await run('snapshot.create', { ref: ref('main') });
  await world.pin('main', 'kept', early);
  await world.fork('work', traits.frozen ? 'main:kept' : 'main');
  await world.insert('main', 'later');
  await world.insert('work', 'one');
  const middle = await world.here('work');
  await world.insert('work', 'two');
  const late = await world.here('work');
  // A reset to the middle brings it back.
  if (traits.frozen) await items('work').dropIndex('at_1');
  const cursor = items('main:kept').find().batchSize(2);
  await cursor.hasNext();
  return Object.assign(world, { early, middle, late, cursor });
}
