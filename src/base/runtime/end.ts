// The launcher imports this, so it runs on Node 20, and loads nothing before it is needed.

/** The signals that ask a process to end, and that a parent passes on to its child. */
export const FORWARDED = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'] as const;

/** Ends this process as a child ended: with its status, or by its signal, which a shell tells apart. */
export function endAs(ending: number | NodeJS.Signals): never {
  if (typeof ending === 'number') process.exit(ending);
  // Node ignores SIGPIPE and keeps SIGUSR1 for itself, until a listener has come and gone.
  if (ending !== 'SIGKILL') process.on(ending, () => {}).removeAllListeners(ending);
  process.kill(process.pid, ending);
  // A container's first process cannot signal itself.
  process.exit(128 + process.getBuiltinModule('node:os').constants.signals[ending]);
}
