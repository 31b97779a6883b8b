// The image's health check: exits 0 if the server of the state directory is ready, and prints why not otherwise.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';

const url = `${readFileSync(`${process.env.TILDE_STATE_DIR}/address`, 'utf8').trim()}/readyz`;
// The request carries no secret, and goes to an address of this container that the certificate seldom names.
const request = (url.startsWith('https:') ? https : http).get(url, { rejectUnauthorized: false, agent: false });
const [response] = await once(request, 'response');
process.stdout.write(await text(response));
process.exitCode = response.statusCode === 200 ? 0 : 1;
