// A real server with a freshly built console, and headless Chromium pointed at it.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { chromium } from 'playwright-core';
import { expect, onTestFinished } from 'vitest';
import which from 'which';
import { consoleDirectory } from '../../src/base/package-files.ts';
import { startTilde } from '../support/tilde.ts';

export const root = path.join(import.meta.dirname, '../..');
const PATIENCE_MS = 30_000;

/** Files are moved into place one by one, since another test file may be serving them already. */
function buildConsole() {
  const built = `${consoleDirectory}-${process.pid}`;
  const vite = path.join(root, 'node_modules/vite/bin/vite.js');
  const env = { ...process.env, NODE_ENV: 'production' };
  execFileSync(process.execPath, [vite, 'build', 'console', '--outDir', built], { cwd: root, env });
  fs.mkdirSync(path.join(consoleDirectory, 'assets'), { recursive: true });
  for (const file of [...fs.globSync('assets/*', { cwd: built }), ...fs.globSync('*.*', { cwd: built })]) {
    fs.renameSync(path.join(built, file), path.join(consoleDirectory, file));
  }
  fs.rmSync(built, { recursive: true });
}

export async function startConsole() {
  buildConsole();
  const tilde = await startTilde();
  const browser = await chromium.launch({ executablePath: await which('chromium'), args: ['--disable-quic'] });

  /** The test fails if the page throws, breaks its policy, opens an alert or asks another origin for anything. */
  async function visit(hash, options = {}) {
    const permissions = ['clipboard-read', 'clipboard-write'];
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, permissions, ...options });
    context.setDefaultTimeout(PATIENCE_MS);
    const page = await context.newPage();
    const faults = [];
    await page.exposeFunction('reportViolation', (directive) => faults.push(`policy: ${directive}`));
    await page.addInitScript(
      "addEventListener('securitypolicyviolation', (e) => reportViolation(e.violatedDirective))",
    );
    page.on('pageerror', (error) => faults.push(`error: ${error.message}`));
    page.on('dialog', (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on('request', (request) => {
      const { origin, pathname, search } = new URL(request.url());
      if (origin !== tilde.adminUrl || (pathname + search).includes(tilde.token)) faults.push(request.url());
    });
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });
    await page.goto(`${tilde.adminUrl}/${hash}`);
    return Object.assign(page, { faults, show: (address) => page.goto(`${tilde.adminUrl}/${address}`) });
  }

  /** Signs in by link, and goes to an address. */
  async function open(address, options = {}) {
    const page = await visit(`#token=${encodeURIComponent(tilde.token)}`, options);
    await page.getByText('Live', { exact: true }).waitFor();
    await page.show(address);
    return page;
  }

  async function stop() {
    await browser.close();
    await tilde.stop();
  }
  return { tilde, visit, open, stop };
}

export const eventually = (read) => expect.poll(read, { timeout: PATIENCE_MS });

export const rows = (page, list) => page.getByRole('grid', { name: list, exact: true }).locator('.row');

export const oneLine = (text) => text.replace(/\s+/g, ' ').trim();

/** The text of each row that is drawn. */
export const linesOf = async (page, list) => (await rows(page, list).allInnerTexts()).map(oneLine);

export const focused = async (page) => oneLine(await page.evaluate('document.activeElement.innerText'));

export const press = (page, name) => page.getByRole('button', { name, exact: true }).click();

/** Presses a button, and then the one of the same name in the dialog that it opens. */
export async function confirm(page, name, fill = async () => {}) {
  await press(page, name);
  await fill();
  await press(page.getByRole('dialog'), name);
}
