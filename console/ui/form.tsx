// The fields of forms, and their values.
import type { ComponentProps, SyntheticEvent } from 'react';

export type FormValues = Partial<Record<string, string>>;

/** Several lines keep their indent, which matters in YAML. */
const tidied = (text: string) => (text.trim().includes('\n') ? text : text.trim() || undefined);

/** A field that was left empty is undefined. */
export const formValues = (form: HTMLFormElement): FormValues =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, tidied(value as string)]));

/** For a form's `onSubmit`. */
export const submitting = (take: (values: FormValues) => void) => (event: SyntheticEvent<HTMLFormElement>) => {
  event.preventDefault();
  take(formValues(event.currentTarget));
};

const VERBATIM = { spellCheck: false, autoComplete: 'off' };

export const Field = ({ label, ...input }: { label: string } & ComponentProps<'input'>) => (
  <label>
    {label} <input {...VERBATIM} {...input} />
  </label>
);

/** It is named apart, since a label would take in the text of the box. */
export const TextBox = ({ label, ...input }: { label: string } & ComponentProps<'textarea'>) => (
  <label>
    {label} <textarea aria-label={label} {...VERBATIM} {...input} />
  </label>
);

export const Check = ({ name, checked, children }: { name: string; checked?: boolean; children: string }) => (
  <label className="check">
    <input type="checkbox" name={name} defaultChecked={checked} /> {children}
  </label>
);

/** Names and ids may hold commas, so a list has one on each line. */
export const linesIn = (text = '') => text.split('\n').flatMap((line) => line.trim() || []);

/** The rules for numbers and arrays, from checks of those names. */
export const rulesIn = ({ numbers, arrays }: Partial<Record<string, string>>) => ({
  numbers: numbers ? ('add' as const) : undefined,
  arrays: arrays ? ('combine' as const) : undefined,
});
