// A button that asks before it runs an operation, and shows its progress or its refusal.
import { type ReactNode, useRef, useState } from 'react';
import type { OperationName, OutputOf } from '../../src/operations/table/index.ts';
import type { ArgumentsOf } from '../../src/surfaces/client/client.ts';
import { useMay } from '../api/access.ts';
import { useOperation } from '../api/once.ts';
import { Dialog } from './dialog.tsx';
import type { FormValues } from './form.tsx';
import { remediesIn } from './remedies.tsx';

interface ActionProps<Name extends OperationName> {
  operation: Name;
  /** The branch that it changes, since a token may be limited to some. */
  on?: string | null | undefined;
  label: string;
  /** The dialog's heading. */
  question: string;
  primary?: boolean;
  /** Hides the button. A dialog that is open stays, so that its refusal can be read. */
  unavailable?: boolean;
  input: (values: FormValues) => ArgumentsOf<Name>;
  onDone?: (result: OutputOf<Name>) => void;
  children: ReactNode;
}

function Question<Name extends OperationName>(props: ActionProps<Name> & { onClose: () => void }) {
  const { operation, label, question, input, onDone, onClose, children } = props;
  const work = useOperation(operation);
  const ref = useRef<HTMLDialogElement>(null);
  function onSubmit({ online, writersStopped, writeBack, ...values }: FormValues) {
    work.run({ ...input(values), ...remediesIn({ online, writersStopped, writeBack }) }, (result) => {
      ref.current?.close();
      onDone?.(result);
    });
  }
  const buttons = (
    <button type="submit" className="primary" aria-disabled={work.isPending}>
      {label}
    </button>
  );
  return <Dialog {...{ ref, question, work, buttons, onSubmit, onClose }}>{children}</Dialog>;
}

export function Action<Name extends OperationName>(props: ActionProps<Name>) {
  // A dialog tells of its closing a moment later. A press before that must open a new one, so each press has its own key.
  const [presses, setPresses] = useState(0);
  const may = useMay(props.operation, props.on);
  return (
    <>
      {may && !props.unavailable && (
        <button type="button" className={props.primary ? 'primary' : undefined} onClick={() => setPresses(presses + 1)}>
          {props.label}
        </button>
      )}
      {presses > 0 && <Question key={presses} {...props} onClose={() => setPresses(0)} />}
    </>
  );
}
