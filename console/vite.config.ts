import { defineConfig } from 'vite';
import { operations } from '../src/operations/table/index.ts';

export default defineConfig({
  root: import.meta.dirname,
  base: './',
  // The routes alone. The table's schemas would bring zod, which tries `new Function` and so breaks the page's policy.
  define: { ROUTES: Object.fromEntries(Object.entries(operations).map(([name, { http }]) => [name, http])) },
  build: {
    outDir: '../dist/console',
    emptyOutDir: true,
    // The policy allows no font from a data URL.
    assetsInlineLimit: 0,
    // Libraries mark modules with "use client", which means nothing without server rendering.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
    license: { fileName: 'licenses.md' },
  },
});
