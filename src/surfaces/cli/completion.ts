// Shell completion. Each script hands the words so far to `tilde __complete`, which prints what could come next.
import type { Command, Option } from 'commander';
import type { OutputOf } from '../../operations/table/index.ts';
import type { ServerOptions } from '../client/endpoint.ts';
import { transport } from '../client/transport.ts';

export const COMPLETE = '__complete';

/** Short, because the shell does not respond until completion has answered. */
const LOOKUP_TIMEOUT_MS = 1500;
const MAX_NAMES = 1000;

export const completionScripts = {
  bash: `_tilde() {
  local word
  COMPREPLY=()
  while IFS= read -r word; do COMPREPLY+=("$word"); done < <("$1" ${COMPLETE} "\${COMP_WORDS[@]:1:COMP_CWORD}")
}
complete -o default -F _tilde tilde`,
  zsh: `#compdef tilde
_tilde() {
  local -a found
  found=(\${(f)"$("\${words[1]}" ${COMPLETE} "\${(@)words[2,CURRENT]}")"})
  if (( $#found )); then compadd -Q -- $found; else _files; fi
}
compdef _tilde tilde`,
  fish: `complete -c tilde -f -a '(tilde ${COMPLETE} (commandline -opc)[2..] (commandline -ct | string collect -a))'`,
};

/** `words` follow the program's name, and the last is the one being typed. */
export async function complete(program: Command, words: string[]): Promise<string[]> {
  const partial = words.at(-1) ?? '';
  const options = (command: Command) => [...command.options, ...(command.parent ? program.options : [])];
  const server: Record<string, string> = {};
  let command = program;
  let position = 0;
  let awaiting: Option | undefined;
  // Bash makes three words of `--flag=value`.
  for (const word of words.slice(0, -1).flatMap((text) => (text === '=' ? [] : text.split(/(?<=^--[\w-]+)=/)))) {
    const child = command.commands.find((candidate) => candidate.name() === word);
    if (awaiting) {
      server[awaiting.attributeName()] = word;
      awaiting = undefined;
    } else if (word.startsWith('-'))
      awaiting = options(command).find((option) => option.long === word && option.required);
    else if (child) command = child;
    else position++;
  }

  let candidates: readonly string[];
  if (awaiting) {
    const value = /<(.*)>/.exec(awaiting.flags)?.[1] ?? '';
    candidates = value.includes('|') ? value.split('|') : await namesFor(value, partial, server);
  } else if (partial.startsWith('-')) {
    candidates = [...options(command).map((option) => option.long as string), '--help'];
  } else if (command.commands.length > 0) {
    candidates = command.commands.map((child) => child.name());
  } else {
    const argument = command.registeredArguments[position];
    const kind = argument?.description === 'The project' ? 'project' : (argument?.name() ?? '');
    candidates = argument?.argChoices ?? (await namesFor(kind, partial, server));
  }
  return candidates.filter((candidate) => candidate.startsWith(partial));
}

/** Projects and branches come from the server. Without one there is just nothing to offer. */
async function namesFor(kind: string, partial: string, server: ServerOptions): Promise<string[]> {
  if (!['project', 'alias', 'ref', 'to', 'position'].includes(kind)) return [];
  const send = transport(server, 'cli');
  const options = { signal: AbortSignal.timeout(LOOKUP_TIMEOUT_MS) };
  try {
    const { projects } = (await send('project.list', { limit: MAX_NAMES }, options)) as OutputOf<'project.list'>;
    if (kind === 'project') return projects.map(({ name }) => name);
    const [only, ...others] = projects.filter(
      ({ name }) => `${name}~`.startsWith(partial) || partial.startsWith(`${name}~`),
    );
    if (!only || others.length > 0) return projects.map(({ alias }) => alias);
    const { branches } = (await send(
      'branch.list',
      { project: only.name, limit: MAX_NAMES },
      options,
    )) as OutputOf<'branch.list'>;
    return branches.map(({ alias }) => alias);
  } catch {
    return [];
  }
}
