import { defineConfig } from 'vitest/config';

// The first sandbox of a large project has to be built. `tilde project set demo --spares 2` keeps some ready.
export default defineConfig({ test: { testTimeout: 60_000 } });
