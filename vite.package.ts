// Builds the package. The libraries are bundled into it, so that an install adds no program but `tilde` to a project,
// and npm has none of their `engines` to warn about. Code that is imported on use, such as a cloud's SDK, stays apart.
import fs from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import { defineConfig, type EnvironmentOptions, mergeConfig, type Plugin } from 'vite';
import manifest from './package.json' with { type: 'json' };

const require = createRequire(import.meta.url);
const source = (file: string) => path.join(import.meta.dirname, file);
const MAIN = source('src/surfaces/cli/main.ts');
/** A thread or a child process is found by its name, beside the file that starts it. */
const PROGRAMS = [MAIN, source('proxy/thread.ts'), source('src/features/backup/check-journal.ts')];
/** It is built apart. What it shares with the command line would be split into dozens of files, which each command loads. */
const AFTER_KILL = source('src/surfaces/testing/after-kill.ts');

const NATIVE = ['@napi-rs/blake-hash', '@node-rs/crc32'];
/** What libraries use if it is installed, as the driver does when a URI asks for Kerberos. It is looked for at run time. */
const EXTRAS = ['mongodb', 'ws']
  .flatMap((name) => Object.keys(require(`${name}/package.json`).peerDependencies))
  .filter((name) => !fs.existsSync(source(`node_modules/${name}`)));

/** The launcher, and all that the manifest exports, by their paths in `dist/`. */
const hostEntries = [manifest.bin.tilde, ...Object.values(manifest.exports).flatMap((to) => Object.values(to))].flatMap(
  (file) => /dist\/(.*)\.js$/.exec(file)?.[1] ?? [],
);

function environment(outDir: string, target: string, input: string[] | Record<string, string>): EnvironmentOptions {
  return {
    consumer: 'server',
    keepProcessEnv: true,
    resolve: { noExternal: true, external: NATIVE },
    define: { __dirname: 'import.meta.dirname' },
    build: {
      outDir,
      target,
      license: { fileName: 'licenses.md' },
      rolldownOptions: {
        input,
        external: EXTRAS,
        makeAbsoluteExternalsRelative: false,
        output: {
          entryFileNames: '[name].js',
          chunkFileNames: 'part-[name].js',
          topLevelVar: false,
          // One other character makes V8 keep a whole file's source at two bytes each.
          minify: { compress: false, mangle: false, codegen: { removeWhitespace: false, asciiOnly: true } },
          comments: { legal: true, annotation: false, jsdoc: false },
        },
      },
    },
  };
}

const launcherStandsAlone: Plugin = {
  name: 'launcher-stands-alone',
  enforce: 'pre',
  applyToEnvironment: ({ name }) => name === 'host',
  resolveId: (name, importer = '') =>
    path.resolve(importer, '..', name) === MAIN ? { id: '../program/main.js', external: true } : null,
};

const ON_USE = /([\w-]+)\.on-use\.js$/;

/** `createRequire(import.meta.url)('name')` loads a library on use, so it gets a file of its own. */
const requiredOnUse: Plugin = {
  name: 'required-on-use',
  enforce: 'pre',
  applyToEnvironment: ({ name }) => name === 'program',
  transform: {
    filter: { id: /\.ts$/, code: 'createRequire(' },
    handler(code) {
      return code.replace(/(createRequire\(import\.meta\.url\))\('([\w-]+)'\)/g, (_, load: string, name: string) => {
        const id = source(`${name}.on-use.js`);
        this.emitFile({ type: 'chunk', id, fileName: `${name}.js`, preserveSignature: 'strict' });
        return `${load}('./${name}.js')`;
      });
    },
  },
  resolveId: { filter: { id: ON_USE }, handler: (id) => id },
  // Node's `require` gives the export of this name as the whole module.
  load: {
    filter: { id: ON_USE },
    handler: (id) => `const all = require('${ON_USE.exec(id)?.[1]}'); export { all as 'module.exports' };`,
  },
};

/** better-sqlite3 looks for its binaries in `../prebuilds`. */
const sqliteBinaries: Plugin = {
  name: 'sqlite-binaries',
  applyToEnvironment: ({ name }) => name === 'program',
  writeBundle() {
    const prebuilds = path.join(path.dirname(require.resolve('better-sqlite3/package.json')), 'prebuilds');
    fs.cpSync(prebuilds, 'dist/prebuilds', { recursive: true, filter: (file) => !file.includes('win32-') });
  },
};

export default defineConfig({
  plugins: [launcherStandsAlone, requiredOnUse, sqliteBinaries],
  environments: {
    // What runs on the host's own Node, which may be 20.
    host: environment('dist', 'node20', Object.fromEntries(hostEntries.map((name) => [name, source(`${name}.ts`)]))),
    program: environment('dist/program', 'esnext', PROGRAMS),
    afterKill: mergeConfig(environment('dist/program', 'esnext', [AFTER_KILL]), {
      build: { emptyOutDir: false, license: false, rolldownOptions: { output: { codeSplitting: false } } },
    }),
  },
  builder: {
    // The first empties `dist/`.
    async buildApp(builder) {
      for (const name of ['host', 'program', 'afterKill']) await builder.build(builder.environments[name]);
    },
  },
});
