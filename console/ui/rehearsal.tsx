// A dialog that runs an operation only after its dry run, and only with the arguments of that dry run.
import { type ReactNode, useEffect, useEffectEvent, useRef, useState } from 'react';
import type { OutputOf } from '../../src/operations/table/index.ts';
import type { ArgumentsOf } from '../../src/surfaces/client/client.ts';
import { useMay } from '../api/access.ts';
import { useErasures } from '../api/erasures.ts';
import { useOperation } from '../api/once.ts';
import { Dialog } from './dialog.tsx';
import { type FormValues, formValues } from './form.tsx';
import { remediesIn } from './remedies.tsx';
import { Notice } from './states.tsx';

type Rehearsable = 'undo' | 'revert' | 'branch.refresh' | 'erase';

interface RehearsalProps<Name extends Rehearsable> {
  operation: Name;
  /** The branch that it changes. */
  on?: string;
  label: string;
  question: string;
  /** Its fields are filled in already, so the dry run starts as it opens. */
  atOnce: boolean;
  input: (values: FormValues) => ArgumentsOf<Name>;
  /** What the real run adds to the input, or undefined if the dry run has found nothing to do. */
  forReal: (dryRun: OutputOf<Name>, given: ArgumentsOf<Name>) => Partial<ArgumentsOf<Name>> | undefined;
  outcome: (result: OutputOf<Name>) => ReactNode;
  onClose: () => void;
  children: ReactNode;
}

export function Rehearsal<Name extends Rehearsable>(props: RehearsalProps<Name>) {
  const { operation, on, label, question, atOnce, input, forReal, outcome, onClose, children } = props;
  const work = useOperation(operation);
  const may = useMay(operation, on);
  const ref = useRef<HTMLDialogElement>(null);
  const valuesNow = () => formValues(ref.current?.querySelector('form') as HTMLFormElement);
  const [typed, setTyped] = useState('');
  const [tried, setTried] = useState<{ given: ArgumentsOf<Name>; result: OutputOf<Name>; erasures: number }>();
  const [done, setDone] = useState<OutputOf<Name>>();
  const erasures = useErasures();
  // The results of the others show values, which may be among the erased.
  const isForgotten = !!tried && tried.erasures !== erasures && operation !== 'erase';
  const dryRun = tried && !isForgotten && JSON.stringify(tried.given) === typed ? tried : undefined;
  const addition = dryRun && forReal(dryRun.result, dryRun.given);

  const onChange = (values: FormValues) => setTyped(JSON.stringify(input(values)));
  function onSubmit(values: FormValues) {
    if (work.isPending) return;
    const given = input(values);
    onChange(values);
    setTried(undefined);
    work.run({ ...given, dryRun: true }, (result) => setTried({ given, result, erasures }));
  }
  const begin = useEffectEvent(() => atOnce && onSubmit(valuesNow()));
  useEffect(() => void begin(), []);

  const buttons = !done && (
    <>
      <button type="submit" aria-disabled={work.isPending}>
        Dry run
      </button>
      {may && (
        <button
          type="button"
          className={operation === 'erase' ? 'primary bad' : 'primary'}
          disabled={!addition}
          aria-disabled={!addition || work.isPending}
          onClick={() => dryRun && work.run({ ...dryRun.given, ...addition, ...remediesIn(valuesNow()) }, setDone)}
        >
          {label}
        </button>
      )}
    </>
  );
  const result = done ?? dryRun?.result;
  return (
    <Dialog
      wide
      closeLabel={done ? 'Close' : 'Cancel'}
      {...{ ref, question, work, buttons, onSubmit, onChange }}
      harmless={!tried}
      onClose={() => {
        if (!tried) work.cancel();
        onClose();
      }}
    >
      {!done && children}
      {isForgotten && <Notice>Documents have been erased since, so the result is no longer shown.</Notice>}
      {result && !isForgotten && <div className="rehearsed">{outcome(result)}</div>}
      {dryRun && !may && <p className="dim">Your token may try this on {on}, but only an admin may do it.</p>}
    </Dialog>
  );
}
