// The package's own files, found alike from the sources and from `dist/`.
import { createRequire } from 'node:module';
import path from 'node:path';

const require = createRequire(import.meta.url);
const MANIFEST = 'tilde-proxy/package.json';

export const { version } = require(MANIFEST) as { version: string };

export const consoleDirectory = path.join(path.dirname(require.resolve(MANIFEST)), 'dist', 'console');
