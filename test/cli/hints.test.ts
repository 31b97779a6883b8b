// A hint that names a command or a flag which does not exist leaves its reader stranded.
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { createProgram } from '../../src/surfaces/cli/program.ts';
import { read, root } from '../support/manual.ts';

const program = createProgram();
/** From the program's name to the end of the sentence, or of the string. */
const MENTION = /(?<=[`' ])(?<!(?:const|using|let|await|return) )tilde ([a-z](?:\$\{[^}]*\}|[^`'".,\n])*)/g;

function exists(mention) {
  const words = mention.replace(/\$\{[^}]*\}|\\/g, ' ').split(' ');
  const below = (command, word) => command.commands.find((each) => each.name() === word);
  const first = below(program, words[0]);
  const command = first?.commands.length ? below(first, words[1]) : first;
  const flags = [...program.options, ...(command?.options ?? [])].map(({ long }) => long);
  return command && words.every((word) => !/^--\w/.test(word) || flags.includes(word));
}

test('each command that the sources name exists, with its flags', () => {
  const mentions = fs
    .globSync('{src,proxy,capture}/**/*.ts', { cwd: root })
    .flatMap((file) => [...read(file).matchAll(MENTION)].map(([, mention]) => mention));
  expect(mentions.length).toBeGreaterThan(100);
  expect(mentions.filter((mention) => !exists(mention))).toEqual([]);
  expect(['merge squash', 'reset ${alias} --hard'].filter(exists)).toEqual([]);
});
