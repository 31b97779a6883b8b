// The program behind `crashing.ts`: a server that runs one operation, and kills itself at a step.
import { pino } from 'pino';
import { startServer } from '../../src/surfaces/serve.ts';

const { settings, step, nth, operation } = JSON.parse(process.argv[2]);
let reached = 0;
const server = await startServer(settings, pino({ level: 'error' }, process.stderr), (each) => {
  if (each === step && ++reached === nth) process.kill(process.pid, 'SIGKILL');
});
if (operation) {
  const [name, input] = operation;
  await server.invoke(name, input, { caller: 'test', signal: new AbortController().signal, progress() {} });
  await server.close();
}
