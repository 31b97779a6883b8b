import { encodeDocuments } from '../../src/base/bson/parse.ts';

export const parseDocuments = (input) => [...encodeDocuments(input)];
