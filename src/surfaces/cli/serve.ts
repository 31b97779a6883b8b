import { setTimeout as sleep } from 'node:timers/promises';
import { type Logger, pino } from 'pino';
import pretty from 'pino-pretty';
import { redact } from '../../base/errors.ts';
import type { Settings } from '../../base/settings.ts';
import { stateDirectory } from '../../base/state/directory.ts';
import { readSettings, type ServeOptions } from './settings.ts';
import { json, paint, print, shellWord } from './views/terminal.ts';

/** How long a start that was told to stop may go on. Past that it is abandoned, which is as safe as a crash. */
const START_GRACE_MS = 3000;

export async function serve(options: ServeOptions & { json?: boolean }): Promise<void> {
  const { settings, logLevel } = readSettings(options);
  const log = createLog(logLevel);
  // The listeners stay: a terminal, npm and the launcher may each deliver the same Ctrl-C.
  const stopped = new Promise<void>((resolve) => {
    for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => resolve());
  });
  const { startServer } = await import('../serve.ts');
  const server = await Promise.race([startServer(settings, log), stopped.then(() => sleep(START_GRACE_MS))]);
  if (!server) return;
  try {
    const { uri, adminUrl } = server;
    await print(
      options.json ? [json({ uri, adminUrl, stateDir: settings.stateDir })] : welcome(settings, uri, adminUrl),
    );
    const failure = await Promise.race([server.failed, stopped]);
    if (failure) throw failure;
    log.info('Stopping');
  } finally {
    await server.close();
  }
}

function createLog(level: string): Logger {
  // A driver's error can carry a URI or a whole command in its other fields.
  const err = (error: unknown) => {
    const { type, message, stack, code } = pino.stdSerializers.err(
      error instanceof Error ? error : new Error(String(error)),
    );
    return { type, code: code as unknown, message: redact(message), stack: redact(stack) };
  };
  const destination = process.stderr.isTTY
    ? pretty({ destination: 2, sync: true, ignore: 'pid,hostname', singleLine: true })
    : pino.destination({ dest: 2, sync: true });
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino({ level, serializers: { err }, formatters, timestamp: pino.stdTimeFunctions.isoTime }, destination);
}

function welcome({ projects: [project], stateDir }: Settings, uri: string, adminUrl: string): string[] {
  const program = process.env.npm_command ? 'npx tilde' : 'tilde';
  const where = stateDir === stateDirectory() ? '' : ` --state-dir ${shellWord(stateDir)}`;
  const next = project ? `branch create ${project}~try` : 'project create shop';
  return [
    '',
    paint('bold', 'Tilde is ready.'),
    `  Connect  ${project ? uri.replace(/^(mongodb:\/\/[^/?]+)[^?]*/, `$1/${project}~main`) : uri}`,
    `  Admin    ${adminUrl}  (\`${program} console${where}\` prints a link that signs in)`,
    `  Next     ${program} ${next}${where}`,
    '',
  ];
}
