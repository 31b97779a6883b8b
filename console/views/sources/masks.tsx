// Drafts a mask, and tries it on a sample. The source stays out of the address, since it may hold a password.

import { useState } from 'react';
import type { OutputOf } from '../../../src/operations/table/index.ts';
import { useOperation } from '../../api/once.ts';
import { formValues, submitting, TextBox } from '../../ui/form.tsx';
import { Page } from '../../ui/page.tsx';
import { Empty, Failure } from '../../ui/states.tsx';
import { Follow, SourceField } from './follow.tsx';
import { MaskReport } from './mask-report.tsx';
import { type News, NewsNotice } from './news.tsx';

export function Masks() {
  const [source, setSource] = useState('');
  const [mask, setMask] = useState('');
  const [checked, setChecked] = useState<{ source: string; mask: string; report: OutputOf<'mask.check'> }>();
  const [suggest, check] = [useOperation('mask.suggest'), useOperation('mask.check')];
  const [latest, setLatest] = useState<'suggest' | 'check'>('check');
  const [news, tell] = useState<News>();
  const { error, isPending } = { suggest, check }[latest];
  // A report on other text would vouch for a mask that nobody has tried.
  const report = checked?.source === source && checked.mask === mask ? checked.report : undefined;

  function submit() {
    setLatest(mask.trim() ? 'check' : 'suggest');
    setChecked(undefined);
    if (mask.trim()) check.run({ source, mask }, (result) => setChecked({ source, mask, report: result }));
    // What has been typed meanwhile is not overwritten.
    else suggest.run({ source }, (result) => setMask((typed) => (typed.trim() ? typed : result.mask)));
  }
  return (
    <Page
      title="Masks"
      actions={report?.ok && <Follow label="Follow with this mask" preset={{ source, mask }} onDone={tell} />}
    >
      {news && <NewsNotice of={news} />}
      <div className="split even">
        <form
          className="pane"
          onChange={(event) => setSource(formValues(event.currentTarget).source ?? '')}
          onSubmit={submitting(submit)}
        >
          <SourceField />
          <TextBox
            label="Mask"
            placeholder="Paste a mask in YAML or JSON, or leave this empty to have one suggested."
            value={mask}
            onChange={(event) => setMask(event.target.value)}
          />
          <div className="spread">
            <output className="dim">{isPending && 'Reading a sample…'}</output>
            <button type="submit" aria-disabled={isPending}>
              {mask.trim() ? 'Check the mask' : 'Suggest a mask'}
            </button>
          </div>
        </form>
        <aside aria-label="Report">
          {error && <Failure error={error} />}
          {report && <MaskReport of={report} />}
          {!report && !error && (
            <Empty title="Not checked yet">
              A mask hides whatever it does not list. Check it to see what it gives.
            </Empty>
          )}
        </aside>
      </div>
    </Page>
  );
}
