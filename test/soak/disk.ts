import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';

const SIZE_BYTES = 96 * 2 ** 20;

/** Mounts a small filesystem in memory, so that filling it harms nothing else. Undefined without the right to mount. */
export function mountDisk(directory) {
  fs.mkdirSync(directory);
  if (spawnSync('mount', ['-t', 'tmpfs', '-o', `size=${SIZE_BYTES}`, 'tmpfs', directory]).status !== 0)
    return undefined;
  const unmount = () => void spawnSync('umount', ['--lazy', directory]);
  process.once('exit', unmount);
  const filler = path.join(directory, 'filler');
  return {
    /** Leaves about `spareBytes` free, until it is disposed. */
    fill(spareBytes) {
      const { bavail, bsize } = fs.statfsSync(directory);
      try {
        fs.writeFileSync(filler, Buffer.alloc(Math.max(Math.min(bavail * bsize, SIZE_BYTES) - spareBytes, 0)));
      } catch (error) {
        if (error.code !== 'ENOSPC') throw error;
      }
      return { [Symbol.dispose]: () => fs.rmSync(filler) };
    },
    [Symbol.dispose]() {
      process.off('exit', unmount);
      unmount();
    },
  };
}
