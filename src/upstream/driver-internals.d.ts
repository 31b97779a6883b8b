declare module 'mongodb/lib/cmap/commands.js' {
  export class DocumentSequence {
    constructor(field: string);
    push(document: object, bytes: Uint8Array): number;
  }
}

declare module 'mongodb/lib/cmap/connection.js' {
  export class Connection {
    closed: boolean;
    socket: import('node:net').Socket;
    cleanup: (this: Connection, error: Error) => void;
  }
}
