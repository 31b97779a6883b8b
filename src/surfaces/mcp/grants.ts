// What one agent may change: the sandboxes that it created, and the branches that `--allow-write` names.

import { TildeError } from '../../base/errors.ts';
import { parseAlias, parseReference } from '../../base/refs/reference.ts';
import type { AgentScope } from '../../operations/permissions.ts';
import type { OperationName, OutputOf } from '../../operations/table/index.ts';
import type { Send } from '../client/transport.ts';

type Branch = OutputOf<'sandbox.create'>;
type Plan = OutputOf<'merge.show'>;

const keyOf = ({ project, branch }: { project: string; branch: string }) => `${project}~${branch}`.toLowerCase();
const branchOf = (ref: unknown) => keyOf(parseReference(String(ref)));
const forbidden = (message: string, hint: string) => new TildeError('FORBIDDEN', message, hint);

export class Grants {
  readonly #send: Send;
  readonly #allowed: Set<string>;
  /** With the time of its creation, which tells a sandbox from a later branch of the same name. */
  readonly #sandboxes = new Map<string, string>();
  readonly #plans = new Set<unknown>();

  constructor(send: Send, allowWrite: string[]) {
    this.#send = send;
    this.#allowed = new Set(allowWrite.map((alias) => keyOf(parseAlias(alias))));
  }

  /** Takes note of what an operation has made. */
  record(operation: OperationName, result: unknown): void {
    if (operation === 'merge.preview') this.#plans.add((result as Plan).plan);
    if (operation === 'sandbox.create')
      this.#sandboxes.set(branchOf((result as Branch).alias), (result as Branch).createdAt);
  }

  async check(scope: AgentScope, input: Record<string, unknown>): Promise<void> {
    if (scope === 'anything' || input.dryRun === true) return;
    if (scope === 'ownPlan' || scope === 'ownTarget') return this.#checkPlan(scope, input.plan as number);
    const alias = branchOf(input.alias ?? input.ref);
    if (!(await this.#mayChange(alias))) {
      throw forbidden(
        `${alias} is not a sandbox that you created, so you may not change it.`,
        `Work in a sandbox from sandbox_create, or ask a person to start \`tilde mcp\` with --allow-write ${alias}.`,
      );
    }
    // `--allow-write` lets an agent write to a branch, but not delete it or make it expire.
    if (scope === 'ownSandbox' && !(await this.#status(alias)).sandbox) {
      throw forbidden(`${alias} is not a sandbox.`, 'Ask a person to do this with the `tilde` command.');
    }
  }

  /** An agent settles the conflicts of its own plans. Applying one takes the right to change its target. */
  async #checkPlan(scope: 'ownPlan' | 'ownTarget', plan: number): Promise<void> {
    if (scope === 'ownPlan' && this.#plans.has(plan)) return;
    const { target } = (await this.#send('merge.show', { plan, limit: 1 })) as Plan;
    if (await this.#mayChange(branchOf(target))) return;
    if (scope === 'ownPlan') throw forbidden(`Plan ${plan} is not one of yours.`, 'Make your own with merge_preview.');
    throw forbidden(
      `Plan ${plan} would change ${target}, which you may not.`,
      `Leave it to a person, who reviews it in the console or with \`tilde merge show ${plan}\`, and runs \`tilde merge apply ${plan}\`.`,
    );
  }

  /** A sandbox that a person has kept is no longer the agent's. */
  async #mayChange(alias: string): Promise<boolean> {
    if (this.#allowed.has(alias)) return true;
    if (!this.#sandboxes.has(alias)) return false;
    const { sandbox, createdAt } = await this.#status(alias);
    return sandbox && createdAt === this.#sandboxes.get(alias);
  }

  #status(alias: string): Promise<Branch> {
    return this.#send('status', { alias }) as Promise<Branch>;
  }
}
