// Joins the command line's modules into one file, in place of its compiled `main.js`. Finding and linking 170 files takes
// several times as long as a command does. The program works the same without this step.
import path from 'node:path';
import { defineConfig } from 'vite';

const root = path.join(import.meta.dirname, 'src');
const outDir = 'surfaces/cli';
/** The commands that load the rest of Tilde, and the errors that they throw, whose classes must exist only once. */
const APART = [
  'surfaces/cli/serve',
  'surfaces/cli/restore',
  'surfaces/mcp/server',
  'surfaces/cli/usage',
  'base/errors',
];

export default defineConfig({
  ssr: { noExternal: ['zod', 'commander', 'bytes', 'parse-duration', 'fastest-levenshtein'] },
  plugins: [
    {
      name: 'apart',
      enforce: 'pre',
      resolveId(source, importer = '') {
        const name = path.relative(root, path.resolve(importer, '..', source)).replace(/\.ts$/, '');
        return APART.includes(name) ? { id: `./${path.relative(outDir, name)}.js`, external: true } : null;
      },
    },
  ],
  build: {
    ssr: path.join(root, outDir, 'main.ts'),
    outDir: path.join('dist/src', outDir),
    emptyOutDir: false,
    target: 'esnext',
    rolldownOptions: { makeAbsoluteExternalsRelative: false, output: { chunkFileNames: 'main-[name].js' } },
    license: { fileName: 'licenses.md' },
  },
});
