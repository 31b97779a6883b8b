import type { Conflict } from '../api/types.ts';
import { submitting } from '../ui/form.tsx';
import { storedValue } from '../values/model.ts';
import { textOf } from '../values/text.ts';

/** What the reviewer has come to so far. Saved as it is, it gives the same bytes. */
export function startingText({ resolution, value, merged, ours, theirs }: Conflict): string {
  const start = [value, merged, resolution === 'ours' ? ours : theirs, ours, theirs].find((each) => each !== undefined);
  return start === undefined ? '' : textOf(storedValue(start), '');
}

interface EditorProps {
  initial: string;
  onSave: (text: string) => void;
  onCancel: () => void;
}

export const ValueEditor = ({ initial, onSave, onCancel }: EditorProps) => (
  <form className="editor" onSubmit={submitting(({ value = '' }) => onSave(value))}>
    <textarea
      name="value"
      aria-label="Value"
      defaultValue={initial}
      spellCheck={false}
      autoFocus
      required
      // A long value is there to be corrected, and one key must not replace it.
      onFocus={(event) => !initial.includes('\n') && event.target.select()}
      onKeyDown={(event) => {
        if (event.key === 'Escape') onCancel();
        if (event.key !== 'Enter' || event.shiftKey || event.nativeEvent.isComposing) return;
        event.preventDefault();
        event.currentTarget.form?.requestSubmit();
      }}
    />
    <span className="dim">
      As in mongosh. The text decides the BSON type: <code>5</code>, <code>5.0</code>, <code>NumberLong(5)</code>,{' '}
      <code>"5"</code>.
    </span>
    <button type="button" onClick={onCancel}>
      Cancel
    </button>
    <button type="submit" className="primary">
      Use this value
    </button>
  </form>
);
