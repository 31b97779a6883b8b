// Random commands on a small catalog, in every spelling that MongoDB may accept. MongoDB decides which it does.
import { Decimal128, Double, Long, MongoServerError, ObjectId } from 'mongodb';
import { documentOf, elementAt, field, stringValue, Type } from '../../src/base/bson/raw.ts';
import { exactValue } from '../../src/upstream/raw-values.ts';
import { dice } from '../history/samples.ts';

/** No TTL is due before this. */
const LATER = Date.UTC(2100, 0, 1);
const NAMES = { collection: ['a', 'b', 'c'], series: ['m', 'n'], view: ['u', 'v', 'w'] };
const COLLATIONS = [{ locale: 'en', strength: 2 }, { locale: 'fr' }, { locale: 'simple' }];
const STORAGE = { wiredTiger: { configString: 'prefix_compression=false' } };
const point = (x) => ({ type: 'Point', coordinates: [x, 1] });

/** A value that the driver could not write by itself. */
function raw(type, bytes) {
  const document = documentOf([field(type, 'v', bytes)]);
  return exactValue(document, elementAt(document, 4, document.length - 1));
}
const ODD_IDS = [
  ...['caf\xe9', 'caf\xe8'].map((text) => raw(Type.string, stringValue(Buffer.from(text, 'latin1')))),
  raw(Type.date, Buffer.from(new BigInt64Array([2n ** 62n + 1n]).buffer)),
];

/** A bucket as an old server wrote it, with a field of two types. */
export function mixedBucket(second) {
  const at = new Date(LATER + second * 60_000);
  return {
    _id: ObjectId.createFromTime(at.getTime() / 1000),
    control: { version: 1, min: { at, x: 1 }, max: { at, x: 'one' } },
    meta: { k: 0 },
    data: { at: { 0: at, 1: at }, x: { 0: 1, 1: 'one' } },
  };
}

/**
 * MongoDB 7.0 dies when a view is given a capped collection's limits, 8.3 when a wildcard index is given a TTL, and 8.0
 * when one is made unique.
 */
async function wouldCrash(db, { collMod: name, cappedSize, cappedMax, index }) {
  if ((cappedSize ?? cappedMax ?? index?.expireAfterSeconds ?? index?.unique) === undefined) return false;
  const [found] = await db.listCollections({ name }).toArray();
  if (!found || found.type === 'view') return true;
  return (await db.collection(name).indexes()).some((each) => each.name === index?.name && '$**' in each.key);
}

export function generator(seed) {
  const { below, oneIn, pick } = dice(seed);
  const maybe = (n, make) => (oneIn(n) ? make() : {});
  const number = (n) => pick([n, n, new Double(n), Long.fromNumber(n), new Decimal128(String(n))]);
  const flag = () => pick([true, true, false, number(1), number(2), number(0)]);
  const direction = () => pick([number(1), number(1), number(-1), new Double(0.5)]);
  const seconds = () => pick([number(3600), number(0), new Double(7200.5), 2 ** 31 - 1]);
  const anyName = () => pick(Object.values(NAMES).flat());
  /** Now and then a name goes to another kind of collection. */
  const name = (kind) => (oneIn(12) ? anyName() : pick(NAMES[kind]));
  const stored = () => name(oneIn(4) ? 'series' : 'collection');
  const path = () => pick(['x', 'y', 'x', 'y', 'x.k', 'x.0']);
  const indexName = () => pick(['i', 'j', 'k']);
  const id = () => pick([0, 1, 2, 3, 4, 'id', 'ID', pick(ODD_IDS)]);

  const value = () =>
    pick([1, 2, 3, 4, 'one', 'ONE', null, [1, 2], [3, 4], [500, 500], point(below(3)), { k: below(2) }, [{ 0: 1 }]]);
  const fields = () => ({
    ...maybe(1, () => ({ x: value() })),
    ...maybe(2, () => ({ y: value() })),
    ...maybe(6, () => ({ language: pick(['french', 'klingon']) })),
  });
  const filter = () => pick([{ x: number(1) }, { x: { $eq: 1 } }, { y: { $gt: number(1) } }, { y: { $exists: true } }]);
  const validation = () => ({
    ...maybe(1, () => ({ validator: pick([{}, filter(), { $jsonSchema: { required: ['y'] } }]) })),
    ...maybe(2, () => ({ validationLevel: pick(['off', 'moderate', 'strict']) })),
    ...maybe(2, () => ({ validationAction: pick(['warn', 'error']) })),
  });
  const collated = (n) => maybe(n, () => ({ collation: pick(COLLATIONS) }));
  const expiring = (n) => maybe(n, () => ({ expireAfterSeconds: seconds() }));
  const view = () => ({
    viewOn: oneIn(3) ? stored() : name('view'),
    pipeline: pick([[], [{ $set: { z: number(1) } }], [{ $unionWith: name('view') }]]),
  });

  const keyed = () =>
    pick([
      () => ({ key: { [path()]: direction() }, ...expiring(3) }),
      () => ({ key: { x: direction() }, [pick(['unique', 'prepareUnique'])]: flag() }),
      () => ({ key: { x: direction(), y: direction() } }),
      () => ({ key: { [path()]: 'hashed' }, ...expiring(6) }),
      () => ({
        key: { [path()]: '2dsphere' },
        ...maybe(2, () => ({ '2dsphereIndexVersion': number(2) })),
        ...expiring(6),
      }),
      () => ({
        key: { x: '2d' },
        ...maybe(2, () => ({ bits: number(20), min: pick([-9, Long.fromNumber(-9)]), max: number(9) })),
      }),
      () => ({
        key: { ...maybe(2, () => ({ y: direction() })), x: 'text' },
        weights: { x: number(2) },
        ...expiring(6),
      }),
      () => ({ key: { '$**': 'text' }, textIndexVersion: number(3) }),
      () => ({
        key: { '$**': number(1) },
        ...maybe(2, () => ({ wildcardProjection: { x: pick([true, number(1)]) } })),
      }),
    ])();
  const spelled = () => ({
    name: indexName(),
    ...maybe(4, () => ({ background: flag() })),
    ...maybe(6, () => ({ sparse: flag() })),
    ...maybe(8, () => ({ hidden: oneIn(2) })),
    ...maybe(12, () => ({ v: number(pick([1, 2])) })),
    ...maybe(12, () => ({ storageEngine: STORAGE })),
    ...collated(8),
  });
  const index = () => ({
    ...spelled(),
    ...maybe(8, () => ({ unique: flag() })),
    ...maybe(6, () => ({ partialFilterExpression: filter() })),
    ...keyed(),
  });
  const seriesIndex = () => ({
    ...spelled(),
    ...pick([
      () => ({
        key: { at: number(pick([1, -1])) },
        expireAfterSeconds: seconds(),
        partialFilterExpression: { 'tag.k': number(1) },
      }),
      () => ({ key: { 'tag.k': direction(), [pick(['tag.l', 'x', 'at'])]: direction() } }),
      () => ({ key: pick([{ 'tag.k': 'hashed' }, { x: '2dsphere' }]) }),
    ])(),
  });

  const createCollection = () => ({
    create: name('collection'),
    ...pick([
      () => ({}),
      () => ({ capped: flag(), size: number(65_536), ...maybe(2, () => ({ max: number(pick([0, 100])) })) }),
      () => ({ clusteredIndex: { key: { _id: number(1) }, unique: true }, ...expiring(2) }),
    ])(),
    ...collated(4),
    ...maybe(4, validation),
    ...maybe(10, () => ({ storageEngine: STORAGE })),
    ...maybe(10, () => ({ indexOptionDefaults: { storageEngine: STORAGE } })),
  });
  const createSeries = () => ({
    create: name('series'),
    timeseries: {
      ...{ timeField: 'at', metaField: 'tag' },
      ...pick([{}, {}, { granularity: 'minutes' }, { bucketMaxSpanSeconds: number(60), bucketRoundingSeconds: 60 }]),
    },
    ...expiring(3),
    // MongoDB 8.3 crashes when a time series is given the simple collation.
    ...maybe(6, () => ({ collation: pick(COLLATIONS.slice(0, 2)) })),
  });
  const createView = () => ({ create: name('view'), ...view(), ...collated(8) });
  const insert = () => ({
    insert: name('collection'),
    documents: [id(), id(), id()].map((_id) => ({ _id, ...fields() })),
    ordered: false,
  });
  const measure = () => ({
    insert: pick(NAMES.series),
    documents: [
      { _id: below(1e9), at: new Date(LATER + below(1e7)), tag: { k: pick([1, 2, [1]]), l: value() }, x: value() },
    ],
  });
  const createIndex = () => ({ createIndexes: name('collection'), indexes: [index()] });
  const modifyIndex = (change) => ({ collMod: stored(), index: { name: indexName(), ...change } });
  const weighted: [number, (database: string) => object | object[]][] = [
    [2, createCollection],
    [1, createSeries],
    [3, createView],
    [5, insert],
    [2, measure],
    [5, () => ({ update: name('collection'), updates: [{ q: { _id: id() }, u: { $set: fields() } }] })],
    [2, () => ({ update: name('collection'), updates: [{ q: { _id: id() }, u: [{ $set: { x: '$y', y: '$x' } }] }] })],
    [2, () => ({ delete: name('collection'), deletes: [{ q: { _id: id() }, limit: 1 }] })],
    [8, createIndex],
    [3, () => ({ createIndexes: pick(NAMES.series), indexes: [seriesIndex()] })],
    [3, () => ({ dropIndexes: stored(), index: indexName() })],
    [2, () => modifyIndex(pick([{ hidden: flag() }, { expireAfterSeconds: seconds() }]))],
    [3, () => modifyIndex(pick([{ prepareUnique: flag() }, { unique: true }, { forceNonUnique: true }]))],
    [1, () => ({ collMod: name('collection'), ...validation() })],
    [1, () => ({ collMod: stored(), expireAfterSeconds: pick([seconds(), 'off']) })],
    [
      1,
      () => ({
        collMod: name('collection'),
        ...pick([{ cappedSize: number(131_072) }, { cappedMax: pick([0, 200]) }]),
      }),
    ],
    [4, () => ({ collMod: name('view'), ...view() })],
    [1, () => ({ drop: anyName() })],
    [
      1,
      (db) => ({
        renameCollection: `${db}.${name('collection')}`,
        to: `${db}.${name('collection')}`,
        dropTarget: oneIn(2),
      }),
    ],
    [
      1,
      () => {
        const series = pick(NAMES.series);
        if (oneIn(2)) return { collMod: series, timeseries: { granularity: 'hours' } };
        const bucket = { insert: `system.buckets.${series}`, documents: [mixedBucket(below(1e4))] };
        return [{ collMod: series, timeseriesBucketsMayHaveMixedSchemaData: true }, bucket];
      },
    ],
  ];
  const makers = weighted.flatMap(([weight, make]) => Array.from({ length: weight }, () => make));

  /** The commands that MongoDB has accepted, to show with a failure. */
  const accepted = [];
  async function send(db, commands) {
    for (const command of [commands].flat()) {
      if (await wouldCrash(db, command)) return;
      try {
        await ('renameCollection' in command ? db.admin() : db).command(command, { enableUtf8Validation: false });
        accepted.push([db.databaseName, command]);
      } catch (error) {
        if (error instanceof MongoServerError) return;
        throw error;
      }
    }
  }
  const change = async (db, count) => {
    for (let step = 0; step < count; step++) await send(db, pick(makers)(db.databaseName));
  };
  return {
    accepted,
    change,
    async begin(db) {
      for (const make of [createCollection, createCollection, createSeries, createView, createView, insert, insert]) {
        await send(db, make());
      }
      await change(db, 25);
    },
  };
}
