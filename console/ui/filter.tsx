// A row of fields that narrows a list.
import { useEffect, useId, useState } from 'react';
import { type FormValues, submitting } from './form.tsx';

interface FilterProps {
  /** Each field's label, its present value and what it suggests, by name. */
  fields: Record<string, [label: string, value: string | undefined, suggestions?: string[]]>;
  onSubmit: (values: FormValues) => void;
}

export const Filter = ({ fields, onSubmit }: FilterProps) => (
  <search>
    <form onSubmit={submitting(onSubmit)}>
      {Object.entries(fields).map(([name, [label, value, suggestions = []]]) => (
        <FilterField key={name} {...{ name, label, suggestions }} value={value ?? ''} />
      ))}
      <button type="submit">Show</button>
    </form>
  </search>
);

/** It follows the address without being mounted anew, which would take the focus from it. */
function FilterField({
  name,
  label,
  value,
  suggestions,
}: Record<'name' | 'label' | 'value', string> & { suggestions: string[] }) {
  const list = useId();
  const [text, setText] = useState(value);
  useEffect(() => setText(value), [value]);
  return (
    <>
      <input
        list={suggestions.length > 0 ? list : undefined}
        name={name}
        aria-label={label}
        placeholder={label}
        value={text}
        onChange={(event) => setText(event.target.value)}
        spellCheck={false}
        autoComplete="off"
      />
      <datalist id={list}>
        {[...new Set(suggestions)].map((each) => (
          <option key={each} value={each} />
        ))}
      </datalist>
    </>
  );
}
