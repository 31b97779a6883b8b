import { defineConfig } from 'vitest/config';

// These need other programs on PATH, such as Python, mongosh and the dump tools. `.ci/run` installs them.
const programs = 'test/programs/**/*.test.ts';

export default defineConfig(({ mode }) => ({
  test: {
    include: [mode === 'programs' ? programs : 'test/**/*.test.ts'],
    exclude: mode === 'programs' ? [] : [programs],
    globalSetup: 'test/support/setup.ts',
    maxWorkers: 2,
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
}));
