import { useEffect, useRef, useState } from 'react';
import { projectIn } from '../src/base/refs/project.ts';
import { type Address, addressOf, useAddress } from './address.ts';
import { Bearer } from './api/access.ts';
import { useFeed } from './api/feed.ts';
import { useRead } from './api/queries.ts';
import { useSession } from './api/session.ts';
import { Sidebar } from './sidebar.tsx';
import { Page } from './ui/page.tsx';
import { Empty } from './ui/states.tsx';
import { Blame } from './views/blame.tsx';
import { Branches } from './views/branches.tsx';
import { Cluster, Leaderless } from './views/cluster.tsx';
import { Commands } from './views/commands.tsx';
import { Diff } from './views/diff.tsx';
import { DocumentHistory } from './views/document.tsx';
import { Health } from './views/health.tsx';
import { OperationChanges } from './views/operation-changes.tsx';
import { Operations } from './views/operations.tsx';
import { Review } from './views/plan.tsx';
import { Plans } from './views/plans.tsx';
import { Projects } from './views/projects.tsx';
import { Query } from './views/query/query.tsx';
import { RefPage } from './views/ref-page.tsx';
import { SignIn } from './views/sign-in.tsx';
import { Masks } from './views/sources/masks.tsx';
import { Sources } from './views/sources/sources.tsx';
import { Timeline } from './views/timeline.tsx';
import { Tokens } from './views/tokens.tsx';

const REF_VIEWS = new Map([
  ['timeline', Timeline],
  ['commands', Commands],
  ['diff', Diff],
  ['document', DocumentHistory],
  ['blame', Blame],
  ['query', Query],
]);

const SERVER_VIEWS = new Map([
  ['projects', Projects],
  ['sources', Sources],
  ['masks', Masks],
  ['tokens', Tokens],
  ['health', Health],
]);

function Content({ view, subject, parameters, connected }: Address & { connected: boolean | undefined }) {
  const Whole = SERVER_VIEWS.get(view);
  if (Whole) return <Whole />;
  if (view === 'cluster') return <Cluster connected={connected} />;
  if (view === 'operations') return <Operations selected={Number(parameters.id)} />;
  if (view === 'changes') {
    const { id, collection, document } = parameters;
    return <OperationChanges id={Number(id)} wanted={{ collection, document }} />;
  }
  if (subject && view === 'branches') return <Branches project={subject} filter={parameters.filter} />;
  if (subject && view === 'merges') {
    return parameters.plan ? <Review plan={Number(parameters.plan)} /> : <Plans project={subject} />;
  }
  const Body = REF_VIEWS.get(view);
  if (subject && Body) return <RefPage {...{ view, parameters, Body }} reference={subject} />;
  return (
    <Page title="Not found">
      <Empty title="The console has no such page">
        Start from <a href={addressOf('projects')}>the projects</a>.
      </Empty>
    </Page>
  );
}

/** From anywhere: `/` goes to the filter, and a step down goes into the first list. */
function onKeyDown(event: KeyboardEvent) {
  const { key, target, defaultPrevented, ctrlKey, metaKey, altKey } = event;
  if (defaultPrevented || ctrlKey || metaKey || altKey) return;
  if ((target as HTMLElement).closest('input, textarea, select, dialog')) return;
  const selector = { '/': 'search input', j: '.row[tabindex="0"]', ArrowDown: '.row[tabindex="0"]' }[key];
  const next = selector && document.querySelector<HTMLElement>(selector);
  if (!next) return;
  event.preventDefault();
  next.focus();
}

function Shell() {
  const address = useAddress();
  const { view, subject, parameters } = address;
  const connected = useFeed();
  const bearer = useRead('token.show', {}).data;
  const [project, setProject] = useState('');
  if (subject && projectIn(subject) !== project) setProject(projectIn(subject));

  const main = useRef<HTMLElement>(null);
  const place = `${view}/${subject}/${parameters.plan}`;
  useEffect(() => main.current?.focus(), [place]);

  useEffect(() => {
    addEventListener('keydown', onKeyDown);
    return () => removeEventListener('keydown', onKeyDown);
  }, []);

  const section = REF_VIEWS.has(view) ? 'branches' : view.replace(/^changes$/, 'operations');
  return (
    <Bearer value={bearer}>
      <div className="shell">
        <Sidebar {...{ section, project, connected }} />
        <main ref={main} tabIndex={-1}>
          {!connected && view !== 'cluster' && <Leaderless />}
          <Content key={place} {...address} connected={connected} />
        </main>
      </div>
    </Bearer>
  );
}

export function App() {
  const { token, refused } = useSession();
  return token === null ? <SignIn refused={refused} /> : <Shell key={token} />;
}
