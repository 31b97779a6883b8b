import { execFile, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { promisify } from 'node:util';

const SIZE_BYTES = 2 ** 30;

/** Mounts a filesystem in memory, so that filling it harms nothing else. Undefined without the right to mount. */
export function mountDisk(directory) {
  fs.mkdirSync(directory);
  if (spawnSync('mount', ['-t', 'tmpfs', '-o', `size=${SIZE_BYTES}`, 'tmpfs', directory]).status !== 0)
    return undefined;
  const unmount = () => void spawnSync('umount', ['--lazy', directory]);
  process.once('exit', unmount);
  const resize = (bytes) => promisify(execFile)('mount', ['-o', `remount,size=${bytes}`, directory]);
  return {
    /** Shrinks it to leave `spareBytes` free, until that is disposed. Undefined if more than that was written meanwhile. */
    fill(spareBytes) {
      const { blocks, bfree, bsize } = fs.statfsSync(directory);
      return resize((blocks - bfree) * bsize + spareBytes).then(
        () => ({ [Symbol.asyncDispose]: () => resize(SIZE_BYTES) }),
        () => undefined,
      );
    },
    [Symbol.dispose]() {
      process.off('exit', unmount);
      unmount();
    },
  };
}
