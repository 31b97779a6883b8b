import { defineConfig } from 'vitest/config';

// These need other programs on PATH, such as Python, mongosh and the dump tools. `.ci/run` installs them.
const programs = 'test/programs/**/*.test.ts';

export default defineConfig(({ mode }) => ({
  test: {
    include: [mode === 'programs' ? programs : 'test/**/*.test.ts'],
    exclude: mode === 'programs' ? [] : [programs],
    globalSetup: 'test/support/setup.ts',
    // Tests often wait for MongoDB, so a third fills two cores. The programs' soaks need the room.
    maxWorkers: mode === 'programs' ? 2 : 3,
    // Each proxy thread strips the sources' types with WebAssembly. Node 24 can crash when it frees the code of one that
    // has ended while the next takes it up.
    execArgv: ['--no-wasm-code-gc'],
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
}));
