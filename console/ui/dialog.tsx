// A modal form that runs an operation.
import { Fragment, type ReactNode, type RefObject, useEffect, useId, useState } from 'react';
import { createPortal } from 'react-dom';
import type { Progress } from '../../src/base/async/task.ts';
import type { TildeError } from '../../src/base/errors.ts';
import { type FormValues, formValues, submitting } from './form.tsx';
import { count } from './format.ts';
import { Remedies } from './remedies.tsx';
import { Failure } from './states.tsx';

interface DialogProps {
  ref: RefObject<HTMLDialogElement | null>;
  question: string;
  wide?: boolean;
  /** The operation that it runs. It cannot be closed while that is under way, unless that is `harmless`. */
  work: { isPending: boolean; error: TildeError | null; progress: Progress | undefined };
  harmless?: boolean;
  closeLabel?: string;
  buttons: ReactNode;
  onSubmit: (values: FormValues) => void;
  onChange?: (values: FormValues) => void;
  onClose: () => void;
  children: ReactNode;
}

export function Dialog(props: DialogProps) {
  const { ref, question, wide, closeLabel = 'Cancel', buttons, onSubmit, onChange, onClose, children } = props;
  const { isPending, error, progress } = props.work;
  const isHeld = isPending && !props.harmless;
  const heading = useId();
  useEffect(() => ref.current?.showModal(), [ref]);
  function closed() {
    onClose();
    // The button that would get the focus back may have gone.
    if (document.activeElement?.matches('body, dialog *')) document.querySelector('main')?.focus();
  }
  // Outside the page, so that it takes no styles from the row that opened it.
  return createPortal(
    <dialog
      ref={ref}
      className={wide ? 'roomy' : undefined}
      aria-labelledby={heading}
      onClose={closed}
      onCancel={(event) => isHeld && event.preventDefault()}
    >
      <form onChange={(event) => onChange?.(formValues(event.currentTarget))} onSubmit={submitting(onSubmit)}>
        <h2 id={heading}>{question}</h2>
        {children}
        {error && <Failure error={error} />}
        <Remedies error={error} />
        <footer>
          <output>{progress ? `${progress.step}: ${count(progress.done)}` : isPending && 'Working…'}</output>
          <button type="button" disabled={isHeld} onClick={() => ref.current?.close()}>
            {closeLabel}
          </button>
          {buttons}
        </footer>
      </form>
    </dialog>,
    document.body,
  );
}

export type OpenDialog = (draw: (onClose: () => void) => ReactNode) => void;

/** A place for a dialog that outlasts whatever opened it, such as a row. Each opening starts afresh. */
export function useDialog(): [dialog: ReactNode, open: OpenDialog] {
  const [shown, show] = useState<{ key: number; draw: Parameters<OpenDialog>[0] }>();
  const dialog = shown && <Fragment key={shown.key}>{shown.draw(() => show(undefined))}</Fragment>;
  return [dialog, (draw) => show({ key: (shown?.key ?? 0) + 1, draw })];
}
