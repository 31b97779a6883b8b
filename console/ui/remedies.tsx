// The options that a refusal can ask for. A dialog offers each from the moment that it is named.
import { useState } from 'react';
import type { TildeError } from '../../src/base/errors.ts';
import { Check, Field, type FormValues } from './form.tsx';

export function Remedies({ error }: { error: TildeError | null }) {
  const [hints, setHints] = useState('');
  if (error && !hints.includes(error.hint)) setHints(hints + error.hint);
  return (
    <>
      {hints.includes('--online') && <Check name="online">Go in short batches, which others may see one by one</Check>}
      {hints.includes('--writers-stopped') && (
        <Check name="writersStopped">Nothing writes to this database past the proxy now</Check>
      )}
      {hints.includes('--write-back URI') && (
        <Field label="Write to the source as" name="writeBack" type="password" placeholder="mongodb://…" />
      )}
    </>
  );
}

export const remediesIn = ({ online, writersStopped, writeBack }: FormValues) => ({
  ...(online && { online: true }),
  ...(writersStopped && { writersStopped: true }),
  ...(writeBack && { writeBack }),
});
