// A program of its own, which cleans up for a `tilde run` that was killed.
import { giveBack } from './give-back.ts';

await giveBack(JSON.parse(process.argv[2] ?? ''));
