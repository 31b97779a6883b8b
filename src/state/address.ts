// Where the server of a state directory listens, so that commands find it without being told.
import fs from 'node:fs';
import path from 'node:path';
import { readStateFile, writeStateFile } from './files.ts';

const FILE = 'address';

export const writeAddress = (stateDir: string, adminUrl: string): void => writeStateFile(stateDir, FILE, adminUrl);

export const readAddress = (stateDir: string): string | undefined => readStateFile(stateDir, FILE);

export const removeAddress = (stateDir: string): void => fs.rmSync(path.join(stateDir, FILE), { force: true });
