// The one comment that a pull request has for a branch.
import { TildeError } from '../../base/errors.ts';
import { pullRequest, required } from './runner.ts';

const TIMEOUT_MS = 30_000;
const AGAIN = 'Run the job again.';
const PAGE_ITEMS = 100;
/** GitHub allows a pull request 2,500 comments. */
const MAX_PAGES = 25;

interface Comment {
  id: number;
  body: string;
  user: { login: string; type: string } | null;
}

async function github<Result>(method: string, path: string, body?: object): Promise<Result> {
  const response = await fetch(`${process.env.GITHUB_API_URL}${path}`, {
    method,
    headers: {
      accept: 'application/vnd.github+json',
      authorization: `Bearer ${required('github-token')}`,
      'content-type': 'application/json',
    },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch((cause: unknown) => {
    throw new TildeError('SERVER_UNREACHABLE', 'GitHub did not answer.', AGAIN, { cause });
  });
  if (response.ok) return (await response.json()) as Result;
  const message = `GitHub answered ${method} ${path} with status ${response.status}.`;
  if (response.status >= 500 || response.status === 429) throw new TildeError('SERVER_UNREACHABLE', message, AGAIN);
  throw new TildeError(
    'FORBIDDEN',
    message,
    'Give the job `permissions: pull-requests: write`, or set `comment: false`.',
  );
}

const issues = (): string => `/repos/${process.env.GITHUB_REPOSITORY}/issues`;

/** Markdown hides it. Names are compared as the server compares them, without regard to case. */
export const markOf = (alias: string): string => `<!-- tilde ${alias.toLowerCase()} -->\n`;

/** Anyone can write the mark, so the author counts too. A workflow's own token has no user, and writes as a bot. */
export async function findComment(alias: string): Promise<Comment | undefined> {
  const me = await github<{ login: string }>('GET', '/user').catch(() => undefined);
  const isOurs = ({ body, user }: Comment) =>
    body.startsWith(markOf(alias)) && (me ? user?.login === me.login : user?.type === 'Bot');
  for (let page = 1; page <= MAX_PAGES; page++) {
    const path = `${issues()}/${pullRequest().number}/comments?per_page=${PAGE_ITEMS}&page=${page}`;
    const comments = await github<Comment[]>('GET', path);
    const found = comments.find(isOurs);
    if (found || comments.length < PAGE_ITEMS) return found;
  }
  return undefined;
}

export async function writeComment(body: string, earlier: Comment | undefined): Promise<void> {
  if (earlier) await github('PATCH', `${issues()}/comments/${earlier.id}`, { body });
  else await github('POST', `${issues()}/${pullRequest().number}/comments`, { body });
}
