import { FORMAT_1 } from './format-1.ts';
import { FORMAT_2 } from './format-2.ts';

/** Each item takes the journal from one format version to the next. Released items never change. */
export const migrations = [FORMAT_1, FORMAT_2];
