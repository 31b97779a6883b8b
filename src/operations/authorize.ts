// Holds a call to its role's column in the table of permissions, and to its caller's projects.
import { splitCaller } from '../base/callers.ts';
import { hasCode, TildeError } from '../base/errors.ts';
import { type Branch, findBranchById, isOpen } from '../history/branches.ts';
import type { Journal } from '../history/journal/journal.ts';
import { findOperation, inverseOf, operationById } from '../history/records/operations.ts';
import { isOwn } from './handlers/ownership.ts';
import { permissions, type Rule, type ServerScope } from './permissions.ts';
import { type Input, namesAnotherProject, SERVER, type Subject, subjectOf } from './subject.ts';
import type { Call } from './table/define.ts';
import { type OperationName, operations } from './table/index.ts';

export const TOKEN_FIELD_HINT = "Add the field `token`. It is in the state directory's file `token`, or TILDE_TOKEN.";

interface Request extends Pick<Call, 'access' | 'caller'> {
  journal: Journal;
  name: OperationName;
  input: Input;
  subject: Subject;
}

const stepsOf = ({ journal, name, input }: Request) =>
  permissions[name].about === 'operation' ? inverseOf(operationById(journal, Number(input.id))) : [];

/** Where the named branch is missing there is nothing to protect, and the operation knows best what to say. */
function branchesOf(request: Request): Branch[] {
  const ids = [request.subject.branch, ...stepsOf(request).map(({ branch }) => branch)];
  return ids.flatMap((id) => findBranchById(request.journal, id ?? 0) ?? []);
}

function whyNotOpen(request: Request): string | undefined {
  const { name, input, subject } = request;
  if (input.dryRun === true) return undefined;
  const closed = branchesOf(request).find((branch) => !isOpen(branch));
  if (closed) return `on ${closed.alias}, which is ${closed.protected ? 'protected' : "its project's main"}`;
  const namesBranch = ['alias', 'ref'].includes(permissions[name].about);
  return subject.branch !== null || (namesBranch && subject.project !== null) ? undefined : 'but on an open branch';
}

/** A plan has its preview's number. */
const isOwnPlan = (request: Request) => isOwn(findOperation(request.journal, Number(request.input.plan)), request);

/** For a call outside the scope, the words that follow "may not run it". */
const whyOutside: Record<ServerScope, (request: Request) => string | undefined> = {
  anything: () => undefined,
  dryRun: ({ input }) => (input.dryRun === true ? undefined : 'but as a dry run'),
  sandbox: (request) => (branchesOf(request).every(({ sandbox }) => sandbox) ? undefined : 'but on a sandbox'),
  keepingPins: (request) =>
    stepsOf(request).some(({ kind }) => kind === 'delete-pin') ? 'to delete a pin' : undefined,
  openBranch: whyNotOpen,
  madeOrOpen: (request) => (isOwnPlan(request) ? undefined : whyNotOpen(request)),
};

function refusal({ access, caller }: Pick<Call, 'access' | 'caller'>, name: OperationName, why = ''): TildeError {
  const { role, token } = access;
  if (role === 'driver') return new TildeError('UNAUTHORIZED', `This ${name} needs the admin token.`, TOKEN_FIELD_HINT);
  const who = token ? `The ${role} token ${token.name}` : `The login ${splitCaller(caller).user}`;
  const hint =
    role === 'develop' && operations[name].effect !== 'read' && why.startsWith('on ')
      ? 'Work on a branch of your own, run `tilde merge preview`, and ask an admin to apply the plan.'
      : 'Ask an admin to run it, or for a token that may.';
  return new TildeError('FORBIDDEN', `${who} may not run ${name}${why && ` ${why}`}.`, hint);
}

/** Undefined where the call names nothing that exists, which its handler will say. */
function findSubject(journal: Journal, name: OperationName, input: Input, isLimited: boolean): Subject | undefined {
  try {
    return subjectOf(journal, permissions[name].about, input);
  } catch (error) {
    // For a limited caller it may be hidden, and then no handler may see the call.
    const isHarmless = !isLimited || (input.ifExists === true && hasCode(error, 'NOT_FOUND'));
    if (isHarmless && hasCode(error, 'NOT_FOUND', 'INVALID_REFERENCE')) return undefined;
    throw error;
  }
}

/** Runs within the caller's sight, and with no wait before the handler. Returns what to record the call as being about. */
export function authorize(journal: Journal, call: Call, name: OperationName, input: Input): Subject {
  const { access, caller } = call;
  const { about, [access.role]: rule }: { about: string } & Record<typeof access.role, Rule<ServerScope>> =
    permissions[name];
  if ('because' in rule) throw refusal(call, name);
  const argument = rule.without.find((each) => input[each] !== undefined);
  if (argument) throw refusal(call, name, `with ${argument}`);
  const isLimited = access.projects !== null;
  const subject = findSubject(journal, name, input, isLimited);
  if (!subject && rule.on !== 'dryRun') return SERVER;
  if (isLimited && subject?.project === null && about !== 'visible')
    throw refusal(call, name, 'on the whole server, since it is for some projects only');
  const request = { journal, name, input, subject: subject ?? SERVER, access, caller };
  const why = whyOutside[rule.on](request);
  if (why) throw refusal(call, name, why);
  return namesAnotherProject(journal, request.subject, input) ? SERVER : request.subject;
}
