export { type ErrorCode, TildeError } from '../errors.ts';
