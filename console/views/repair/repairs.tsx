// The repairs that a branch's pages offer. Each opens a dialog with its dry run.
import { useMay } from '../../api/access.ts';
import type { BranchStatus } from '../../api/types.ts';
import type { OpenDialog } from '../../ui/dialog.tsx';
import type { FormValues } from '../../ui/form.tsx';
import { Refresh } from './refresh.tsx';
import { Revert } from './revert.tsx';
import { Undo } from './undo.tsx';

/** Each is missing where it cannot be done. */
export type Repairs = Partial<Record<'undo' | 'revert' | 'refresh', (preset: FormValues) => void>>;

export function useRepairs(status: BranchStatus | undefined, isPosition: boolean, open: OpenDialog): Repairs {
  // A token that may repair any branch may try a dry run on all.
  const mayTry = useMay('undo');
  if (!status || !mayTry || status.following) return {};
  const { alias, parent } = status;
  const revert = (preset: FormValues) => open((onClose) => <Revert {...{ alias, preset, onClose }} />);
  if (isPosition) return { revert };
  return {
    revert,
    undo: (preset) => open((onClose) => <Undo {...{ alias, preset, onClose }} />),
    ...(parent && { refresh: () => open((onClose) => <Refresh {...{ alias, onClose }} />) }),
  };
}

interface ButtonProps {
  repair: Repairs['undo'];
  preset?: FormValues;
  /** The key that presses it in a row. */
  rowKey?: string;
  plain?: boolean;
  children: string;
}

export const RepairButton = ({ repair, preset = {}, rowKey, plain, children }: ButtonProps) =>
  repair && (
    <button type="button" className={plain ? 'plain' : undefined} data-key={rowKey} onClick={() => repair(preset)}>
      {children}
    </button>
  );
