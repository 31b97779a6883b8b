// How an action talks to GitHub's runner: by variables, by files, and by commands on standard output.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { TildeError, toTildeError } from '../../base/errors.ts';
import { readVariable } from '../../base/state/given-file.ts';

export const input = (name: string): string | undefined => readVariable(`INPUT_${name.toUpperCase()}`, process.env);

export function required(name: string): string {
  const value = input(name);
  if (value) return value;
  const hint = 'Give it under `with`. A pull request from a fork or from Dependabot gets no secrets.';
  throw new TildeError('INVALID_ARGUMENT', `The input ${name} is empty.`, hint);
}

export function isOn(name: string): boolean {
  const value = required(name).toLowerCase();
  if (value === 'true' || value === 'false') return value === 'true';
  throw new TildeError('INVALID_ARGUMENT', `The input ${name} is neither true nor false.`, 'Write one of the two.');
}

/** A text stays on its line, so it cannot begin a command of its own. */
export function tell(command: 'add-mask' | 'notice' | 'warning' | 'error', text: string): void {
  console.log(`::${command}::${text.replace(/[%\r\n]/g, encodeURIComponent)}`);
}

export function append(file: 'ENV' | 'OUTPUT' | 'STATE' | 'STEP_SUMMARY', text: string): void {
  const path = process.env[`GITHUB_${file}`];
  if (path) fs.appendFileSync(path, `${text}\n`);
}

export function store(file: 'ENV' | 'OUTPUT' | 'STATE', name: string, value: string): void {
  const end = randomUUID();
  append(file, `${name}<<${end}\n${value}\n${end}`);
}

/** Only an `error` fails the job. */
export async function reporting(level: 'warning' | 'error', work: () => Promise<void>): Promise<void> {
  try {
    await work();
  } catch (error) {
    const { message, hint, code } = toTildeError(error);
    tell(level, `${message} [${code}] ${hint}`);
    if (level === 'error') process.exitCode = 1;
  }
}

export function pullRequest(): { number: number; closed: boolean; commit: string } {
  const file = process.env.GITHUB_EVENT_PATH;
  const { pull_request: found } = (file ? JSON.parse(fs.readFileSync(file, 'utf8')) : {}) as {
    pull_request?: { number: number; state: string; head: { sha: string } };
  };
  if (found) return { number: found.number, closed: found.state === 'closed', commit: found.head.sha };
  throw new TildeError('INVALID_ARGUMENT', 'This run is for no pull request.', 'For other events, use `tilde run`.');
}
