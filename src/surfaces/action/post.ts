// Runs when the job ends, whether it has failed or not, and reports what it changed in the branch.
import { findComment, markOf, writeComment } from './comment.ts';
import { reportOn } from './report.ts';
import { append, isOn, pullRequest, reporting, tell } from './runner.ts';
import { branchAt, send, unlessMissing } from './server.ts';

const { STATE_alias: alias, STATE_createdAt: createdAt } = process.env;

if (alias) {
  await reporting('warning', async () => {
    const diff = await unlessMissing(send('diff', { ref: alias, limit: 1 }));
    // Otherwise another run's changes would be reported as those of this commit.
    if (!diff || (await branchAt(alias))?.createdAt !== createdAt) {
      const hint = 'Let runs take turns with `concurrency`, and give jobs that run side by side each their own `name`.';
      return tell('warning', `${alias} was replaced or removed during this job, so there is no report. ${hint}`);
    }
    const report = reportOn(alias, pullRequest().commit, diff);
    append('STEP_SUMMARY', report);
    if (isOn('comment')) await writeComment(markOf(alias) + report, await findComment(alias));
  });
}
