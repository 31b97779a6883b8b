import type { Progress } from '../../base/async/task.ts';
import { printable } from '../../base/quote.ts';

const MAX_STEP_CHARS = 40;
const BAR_CHARS = 20;

/** Runs some work with a bar on standard error, if that is a terminal. The bar is gone when the work ends. */
export async function withProgress<Result>(work: (report: (progress: Progress) => void) => Promise<Result>) {
  if (!process.stderr.isTTY) return work(() => {});
  const { SingleBar, Presets, Format } = (await import('cli-progress')).default;
  const bar = new SingleBar(
    {
      clearOnComplete: true,
      // By default the bar turns the terminal's line wrapping off, and Ctrl-C would leave it off.
      linewrap: true,
      barsize: BAR_CHARS,
      format: (options, _state, { step, done, total }: Progress) => {
        const label = printable(step, MAX_STEP_CHARS);
        if (!total) return done ? `${label}  ${done.toLocaleString('en')}` : label;
        const drawn = Format.BarFormat(Math.min(done / total, 1), options);
        return `${label}  ${drawn}  ${done.toLocaleString('en')} of ${total.toLocaleString('en')}`;
      },
    },
    Presets.shades_classic,
  );
  try {
    return await work((progress) => {
      const payload = { total: undefined, ...progress };
      if (bar.isActive) bar.update(payload);
      else bar.start(1, 0, payload);
    });
  } finally {
    bar.stop();
  }
}
