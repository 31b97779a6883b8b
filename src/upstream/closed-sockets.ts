// Mends the pinned driver. A write that the socket does not take at once waits for `drain` or `error`, and a socket
// that has been closed cleanly emits neither. The command would then never end, and nor would whatever holds a gate.
import { Connection } from 'mongodb/lib/cmap/connection.js';

const { cleanup } = Connection.prototype;

Connection.prototype.cleanup = function (error) {
  const writing = !this.closed && this.socket.listenerCount('drain') > 0;
  cleanup.call(this, error);
  if (writing) this.socket.emit('error', error);
};
