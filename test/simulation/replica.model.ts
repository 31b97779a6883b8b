// Leaders ship a small file to a store and confirm marks in a lease, while standbys follow. Any node may take the lease
// at any time, so a deposed leader goes on putting and deleting. The order and the way to a mark are the product's.
import { PageSet } from '../../src/history/journal/page-set.ts';
import { endOf, parseSegmentName, segmentsOf, wayTo } from '../../src/history/replica/mark.ts';
import { ReplicaOrder } from '../../src/history/replica/order.ts';

export const faults = [
  'confirming before the segments are stored',
  'deleting before the mark is confirmed',
  'confirming without the epoch',
  "deleting a later epoch's segments",
  'names that are used again',
  'a mark while changed pages are left',
  'skipping a missing segment',
  'keeping commits past the cut',
];

const LIMITS = {
  segmentPages: 2,
  roundPages: 4,
  basePages: 2,
  hurriedBasePages: 1,
  requestBytes: 1,
  slackBytes: 4,
  unmarkedJournals: 1,
  runs: 3,
};
const MAX_PAGES = 7;
const TIMEOUT_MS = 400;

const keyOf = (mark) => `${endOf(mark).run} ${mark.last}`;

function apply(file, { pages, images, pageCount }) {
  pages.forEach((page, index) => (file[page - 1] = images[index]));
  return pageCount;
}

class Cluster {
  objects = new Map();
  lease = { epoch: 0, mark: undefined };
  /** The file as it was when each mark was made. */
  states = new Map();
  /** The latest state that a leader has told anyone about. */
  answered = 0;
  commits = 0;
  writing = true;

  constructor(world, fault) {
    Object.assign(this, { world, fault, store: world.node('store'), mongo: world.node('mongo') });
  }

  checkReplica() {
    const { mark } = this.lease;
    if (!mark || this.fault === 'skipping a missing segment') return;
    this.world.check(this.states.get(keyOf(mark)).commit >= this.answered, 'the cut has lost an answered commit');
    const file = [];
    let length = 0;
    for (const name of segmentsOf(mark)) {
      this.world.check(this.objects.has(name), `${name} is missing from the confirmed replica`);
      length = apply(file, this.objects.get(name));
    }
    file.length = length;
    this.checkFile(file, mark, 'the confirmed replica');
  }

  checkFile(file, mark, what) {
    this.world.check(
      String(file) === this.states.get(keyOf(mark)).file,
      `${what} is not the journal at ${keyOf(mark)}`,
    );
  }
}

/** One life of a process. Its disk may outlive it. */
class Server {
  constructor(cluster, name, disk) {
    Object.assign(this, { cluster, disk, world: cluster.world, node: cluster.world.node(name) });
    this.standBy();
  }

  /** Tries until it has an answer. Earlier tries may still be carried out. */
  ask(to, serve, then) {
    this.world.call(this.node, to, serve, then, () => this.ask(to, serve, then), TIMEOUT_MS);
  }

  standBy() {
    const { cluster } = this;
    const again = () => this.node.after(200, () => this.standBy());
    const takes = this.wantsLead;
    this.wantsLead = false;
    this.ask(
      cluster.mongo,
      () => ({ ...cluster.lease, epoch: takes ? ++cluster.lease.epoch : 0 }),
      ({ epoch, mark }) => {
        const then = takes ? () => this.lead(epoch, mark) : again;
        if (mark) this.catchUp(mark, then, again);
        else then();
      },
    );
  }

  catchUp(mark, then, giveUp) {
    const { cluster, disk } = this;
    const { anew, segments } = wayTo(mark, disk.span);
    const [file, through] = [anew ? [] : disk.file, endOf(mark)];
    const next = (length) => {
      const name = segments.shift();
      if (name === undefined) {
        file.length = length;
        Object.assign(disk, { file, span: { after: through, through } });
        cluster.checkFile(file, mark, `the file of ${this.node.name}`);
        return then();
      }
      this.ask(
        cluster.store,
        () => cluster.objects.get(name),
        (segment) => {
          if (!segment) return cluster.fault === 'skipping a missing segment' ? next(length) : giveUp();
          if (!anew) disk.span = { after: disk.span.after, through };
          next(apply(file, segment));
        },
      );
    };
    next(file.length);
  }

  lead(epoch, from) {
    const { cluster, disk, world } = this;
    world.note(`${this.node.name} leads in epoch ${epoch}`);
    const changed = new PageSet();
    const named = cluster.fault === 'names that are used again' ? 1 : epoch;
    const order = new ReplicaOrder(named, '0', from, changed, LIMITS);
    const tenure = (this.tenure = { epoch, order, changed, commit: 0, confirmedCommit: 0 });
    if (!from) disk.file = [0, 0, 0];
    if (cluster.fault !== 'keeping commits past the cut') disk.span = undefined;
    this.commit(tenure);
    this.ship(tenure);
  }

  commit(tenure) {
    const { cluster, disk, world } = this;
    if (this.tenure !== tenure || (!cluster.writing && tenure.commit > 0)) return;
    const { random } = world;
    tenure.commit = ++cluster.commits;
    const write = (page) => {
      disk.file[page - 1] = tenure.commit;
      tenure.changed.add(page);
    };
    if (random.chance(0.1) && disk.file.length > 1) disk.file.pop();
    if (random.chance(0.3) && disk.file.length < MAX_PAGES) write(disk.file.length + 1);
    for (let count = random.pick([1, 1, 2, 9]); count > 0; count--)
      write(1 + Math.floor(random.next() * disk.file.length));
    if (random.chance(0.05)) tenure.order.renew();
    this.node.after(random.between(0, 400), () => this.commit(tenure));
  }

  ship(tenure) {
    const { cluster, disk, world } = this;
    const { order, changed, commit } = tenure;
    const again = () => this.node.after(world.random.between(0, 200), () => this.ship(tenure));
    if (commit === tenure.confirmedCommit && !order.isWritingBase) return again();
    const pageCount = disk.file.length;
    const overlooked = cluster.fault === 'a mark while changed pages are left' && changed.size > LIMITS.roundPages;
    const left = overlooked ? changed.take(changed.size - LIMITS.roundPages, pageCount) : [];
    const { givenUpTo } = order;
    const { segments, mark } = order.take({ pageCount, pageBytes: 1, format: 1 }, world.random.chance(0.5));
    if (order.givenUpTo > givenUpTo) this.sweep(order);
    for (const page of left) changed.add(page);
    if (mark) cluster.states.set(keyOf(mark), { file: String(disk.file), commit });
    let open = cluster.fault === 'confirming before the segments are stored' ? 1 : segments.length;
    for (const { name, pages } of segments) {
      const segment = { pages, pageCount, images: pages.map((page) => disk.file[page - 1]) };
      const stored = () => --open === 0 && (mark ? this.confirm(tenure, mark, commit, again) : this.ship(tenure));
      this.ask(cluster.store, () => cluster.objects.set(name, segment), stored);
    }
  }

  confirm(tenure, mark, commit, then) {
    const { cluster } = this;
    const { order, epoch } = tenure;
    const before = order.confirmed;
    if (cluster.fault === 'deleting before the mark is confirmed') {
      order.confirmed = mark;
      this.sweep(order);
    }
    const write = () => {
      const { lease } = cluster;
      if (lease.epoch !== epoch && cluster.fault !== 'confirming without the epoch') return false;
      // The lease numbers its writes, so that a late one changes nothing.
      if (lease.by === epoch && lease.mark.last >= mark.last) return true;
      Object.assign(lease, { mark, by: epoch });
      cluster.checkReplica();
      return true;
    };
    this.ask(cluster.mongo, write, (isHeld) => {
      if (!isHeld) {
        this.tenure = undefined;
        return this.standBy();
      }
      [order.confirmed, tenure.confirmedCommit] = [mark, commit];
      cluster.answered = Math.max(cluster.answered, commit);
      this.world.check(
        cluster.states.get(keyOf(cluster.lease.mark)).commit >= commit,
        'an answered commit is not in the lease',
      );
      if (mark.first !== before?.first) this.sweep(order);
      then();
    });
  }

  sweep(order) {
    const { cluster } = this;
    const isLater = (name) => parseSegmentName(name).seq > order.confirmed?.last + LIMITS.roundPages;
    const isGarbage = (name) =>
      order.isGarbage(name) || (cluster.fault === "deleting a later epoch's segments" && isLater(name));
    const remove = (name) => cluster.objects.delete(name) && cluster.checkReplica();
    this.ask(
      cluster.store,
      () => [...cluster.objects.keys()],
      (names) =>
        names.filter(isGarbage).forEach((name) =>
          this.ask(
            cluster.store,
            () => remove(name),
            () => {},
          ),
        ),
    );
  }

  takeLead() {
    this.wantsLead = true;
  }
}

export function play(world, fault) {
  const { random } = world;
  const cluster = new Cluster(world, fault);
  const servers = ['a', 'b', 'c'].map((name) => new Server(cluster, name, { file: [] }));
  const restart = (index, disk) => {
    servers[index].node.kill();
    servers[index] = new Server(cluster, servers[index].node.name, disk);
  };
  servers[0].takeLead();
  for (let step = 0; step < 6; step++) {
    world.run(random.between(0, 2000));
    const index = random.pick([0, 1, 2]);
    const server = servers[index];
    random.pick([
      () => server.node.pause(random.between(0, 4000)),
      () => server.node.cutOff(random.between(0, 4000)),
      () => cluster.store.pause(random.between(0, 2000)),
      () => restart(index, server.disk),
      () => restart(index, { file: [] }),
    ])();
    const other = random.pick(servers);
    if (random.chance(0.6) && !other.tenure && !other.wantsLead) other.takeLead();
  }

  world.calm();
  cluster.writing = false;
  // All that is late arrives, while no node runs.
  for (const { node } of servers) node.kill();
  world.run(world.network.latestMs);
  servers.forEach(({ disk }, index) => restart(index, disk));
  servers[0].takeLead();
  world.run(500);
  servers[0].tenure?.order.renew();
  world.run(1500);
  const { mark } = cluster.lease;
  world.check(cluster.answered === cluster.commits, 'the last leader has not shipped its commits');
  for (const { disk, node } of servers) cluster.checkFile(disk.file, mark, `in the end, the file of ${node.name}`);
  world.check(cluster.objects.size === segmentsOf(mark).length, 'segments stay that no mark needs');
}
