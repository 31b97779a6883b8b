// The rows of named tokens. A secret is random and long, so a plain hash of it gives nothing away.
import { hash } from 'node:crypto';
import type { Journal } from '../journal/journal.ts';
import type { Sight } from '../sight.ts';

export interface Token {
  id: number;
  name: string;
  role: 'read' | 'develop' | 'admin';
  /** JSON: its `Sight`. */
  projects: string;
  createdBy: string;
  createdAt: number;
  expiresAt: number | null;
}

const COLUMNS = 'id, name, role, projects, createdBy, createdAt, expiresAt';
const hashOf = (secret: string): Buffer => hash('sha256', secret, 'buffer');

export const sightOf = ({ projects }: Token): Sight => JSON.parse(projects) as Sight;

export const findToken = (journal: Journal, name: string): Token | undefined =>
  journal.get<Token>(`SELECT ${COLUMNS} FROM tokens WHERE name = ?`, name);

export const tokenWithSecret = (journal: Journal, secret: string): Token | undefined =>
  journal.get<Token>(`SELECT ${COLUMNS} FROM tokens WHERE hash = ?`, hashOf(secret));

export const hasToken = (journal: Journal, id: number): boolean =>
  journal.get('SELECT 1 FROM tokens WHERE id = ?', id) !== undefined;

export const tokensAfter = (journal: Journal, name: string): Token[] =>
  journal.all<Token>(`SELECT ${COLUMNS} FROM tokens WHERE name > ? ORDER BY name`, name);

export const countTokens = (journal: Journal): number => journal.column<number>('SELECT count(*) FROM tokens')[0] ?? 0;

export const insertToken = (journal: Journal, token: Omit<Token, 'id'>, secret: string): Token =>
  journal.one<Token>(
    `INSERT INTO tokens (name, hash, role, projects, createdBy, createdAt, expiresAt)
     VALUES (@name, @hash, @role, @projects, @createdBy, @createdAt, @expiresAt) RETURNING ${COLUMNS}`,
    { ...token, hash: hashOf(secret) },
  );

export function deleteToken(journal: Journal, id: number): void {
  journal.run('DELETE FROM tokens WHERE id = ?', id);
  journal.feed.emit('revoked');
}

export function deleteExpiredTokens(journal: Journal, nowMs: number): void {
  journal.run('DELETE FROM tokens WHERE expiresAt <= ?', nowMs);
}

/** Returns their names. */
export const deleteAllTokens = (journal: Journal): string[] =>
  journal.column<string>('DELETE FROM tokens RETURNING name').sort();
