// A query that only reads, on a branch or a position. It is kept in the address, so that it can be shared.
import { type KeyboardEvent, useState } from 'react';
import { addressOf, go } from '../../address.ts';
import { Field, type FormValues, submitting, TextBox } from '../../ui/form.tsx';
import { Empty } from '../../ui/states.tsx';
import type { RefProps } from '../ref-page.tsx';
import { Collections } from './collections.tsx';
import { Results } from './results.tsx';

function submitOnControlEnter({ key, ctrlKey, metaKey, currentTarget }: KeyboardEvent<HTMLTextAreaElement>) {
  if (key === 'Enter' && (ctrlKey || metaKey)) currentTarget.form?.requestSubmit();
}

function QueryForm({ asked, onSubmit }: { asked: FormValues; onSubmit: (values: FormValues) => void }) {
  const [isPipeline, setPipeline] = useState(!!asked.pipeline);
  const box = (name: string, label: string, placeholder: string) => (
    <TextBox
      key={name}
      {...{ name, label, placeholder }}
      defaultValue={asked[name]}
      required={isPipeline}
      onKeyDown={submitOnControlEnter}
    />
  );
  return (
    <form className="pane" onSubmit={submitting(onSubmit)}>
      {isPipeline
        ? box('pipeline', 'Pipeline', '[{$group: {_id: "$status", n: {$sum: 1}}}]')
        : box('filter', 'Filter', '{status: "open"}')}
      <div className="fields">
        <Field name="collection" label="Collection" defaultValue={asked.collection} required />
        {!isPipeline && <Field name="sort" label="Sort" placeholder="{total: -1}" defaultValue={asked.sort} />}
        {!isPipeline && (
          <Field name="projection" label="Projection" placeholder="{total: 1}" defaultValue={asked.projection} />
        )}
      </div>
      <div className="spread">
        <div className="choices" role="group" aria-label="Kind of query">
          <button type="button" aria-pressed={!isPipeline} onClick={() => setPipeline(false)}>
            Find
          </button>
          <button type="button" aria-pressed={isPipeline} onClick={() => setPipeline(true)}>
            Aggregate
          </button>
        </div>
        <button type="submit" className="primary">
          Run
        </button>
      </div>
    </form>
  );
}

export function Query({ reference, version, parameters: asked, tabs }: RefProps) {
  const { collection } = asked;
  const address = addressOf('query', reference, asked);
  const [repeats, setRepeats] = useState(0);
  function run(values: FormValues) {
    const next = addressOf('query', reference, values);
    if (next === address) setRepeats(repeats + 1);
    else go(next);
  }
  return (
    <>
      <div className="toolbar">{tabs}</div>
      <div className="split query">
        <section key={address}>
          <QueryForm asked={asked} onSubmit={run} />
          {collection ? (
            <Results key={repeats} {...{ reference, version, collection, asked }} />
          ) : (
            <Empty title="Choose a collection">Write the query as in mongosh. It can only read.</Empty>
          )}
        </section>
        <Collections {...{ reference, version }} chosen={collection} />
      </div>
    </>
  );
}
