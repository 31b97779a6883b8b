// The projects that follow a source, and how far behind each is.

import { useState } from 'react';
import type { OutputOf } from '../../../src/operations/table/index.ts';
import { addressOf } from '../../address.ts';
import { HEAD_POLL_MS, useAll } from '../../api/queries.ts';
import type { Following } from '../../api/types.ts';
import { Action } from '../../ui/action.tsx';
import { Check, Field } from '../../ui/form.tsx';
import { duration } from '../../ui/format.ts';
import { Badge, Page } from '../../ui/page.tsx';
import { Empty, Loaded, Problem } from '../../ui/states.tsx';
import { Name } from '../../ui/text.tsx';
import { Follow } from './follow.tsx';
import { type News, NewsNotice } from './news.tsx';

export const Lag = ({ of: { lagSeconds, problem } }: { of: Following }) => (
  <Badge word={problem ? 'degraded' : 'ok'}>
    {problem ? 'degraded' : 'following'}, {duration(lagSeconds * 1000)} behind
  </Badge>
);

function Source({ name, following, tell }: { name: string; following: Following; tell: (news: News) => void }) {
  const detached = ({ head, warnings }: OutputOf<'project.detach'>) =>
    tell({ project: name, text: `no longer follows its source. Its main is at LSN ${head}, and writable.`, warnings });
  return (
    <article className="card" aria-label={name}>
      <header>
        <a className="strong" href={addressOf('branches', name)}>
          {name}
        </a>
        <Lag of={following} />
        <code className="dim">
          <Name of={following.source} />
        </code>
        <div className="actions">
          <Action
            operation="project.set"
            label="Replace credentials"
            question={`Give ${name} a new URI for its source`}
            unavailable={!following.source.includes('://')}
            input={({ source, rescan }) => ({ name, source, rescan: rescan ? true : undefined })}
            onDone={() => tell({ project: name, text: 'uses the new URI.' })}
          >
            <p>The new URI is tried before it replaces the old one. Its password is never shown again.</p>
            <Field name="source" label="New URI" type="password" placeholder="mongodb://…" required />
            <Check name="rescan">Accept another database, and read it all again</Check>
          </Action>
          <Action
            operation="project.detach"
            label="Detach"
            question={`Stop ${name} from following its source?`}
            input={() => ({ name })}
            onDone={detached}
          >
            <p>
              Its main keeps what has arrived, and becomes writable. The credentials are deleted, and it cannot follow
              again.
            </p>
          </Action>
        </div>
      </header>
      {following.problem && <Problem text={following.problem} />}
    </article>
  );
}

export function Sources() {
  const query = useAll('project.list', {}, HEAD_POLL_MS);
  const [news, tell] = useState<News>();
  const sources = (query.data ?? []).flatMap(({ name, following }) => (following ? { name, following } : []));
  return (
    <Page title="Sources" actions={<Follow label="Follow a source" onDone={tell} />}>
      {news && <NewsNotice of={news} />}
      <Loaded query={query}>
        {sources.map((source) => (
          <Source key={source.name} {...source} tell={tell} />
        ))}
        {sources.length === 0 && (
          <Empty title="No project follows a source">
            A project can keep its main equal to another database, with a mask that hides personal data on the way.
          </Empty>
        )}
      </Loaded>
    </Page>
  );
}
