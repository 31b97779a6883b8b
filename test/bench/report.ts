// Rows as a Markdown table, and as a chart.
const MEMORY_LIMIT_MIB = 400;
const STALL_LIMIT_MS = 100;

/** A row that has a limit in place of a baseline. */
function limited({ peakMiB, limitMiB = MEMORY_LIMIT_MIB, stallMs, waitMs, limitMs }) {
  if (waitMs !== undefined) return { value: waitMs, limit: limitMs, unit: 'ms' };
  if (peakMiB !== undefined) return { value: peakMiB, limit: limitMiB, unit: 'MiB' };
  return stallMs === undefined ? undefined : { value: stallMs, limit: STALL_LIMIT_MS, unit: 'ms' };
}

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export const figure = (value) => value.toLocaleString('en', { maximumSignificantDigits: 3 });

/** Each round's subject is divided by the baseline that ran beside it. */
function judge({ subject, baseline, least, most }) {
  const ratios = subject.map((value, round) => value / baseline[round]);
  const ratio = median(ratios);
  return {
    ratio,
    low: Math.min(...ratios),
    high: Math.max(...ratios),
    met: ratio >= (least ?? 0) && ratio <= (most ?? Infinity),
  };
}

export function isMet(row) {
  const alone = limited(row);
  return alone ? alone.value < alone.limit : judge(row).met;
}

export const HEADER = '| Work | Against | Tilde | Baseline | Ratio (range) | Target |\n|---|---|--:|--:|--:|---|';

export const heading = (title, suites) =>
  `| **${title}** (${suites.map((name) => `\`${name}\``).join(', ')}) | | | | | |`;

export function line(row) {
  const missed = isMet(row) ? '' : ', **missed**';
  const alone = limited(row);
  if (alone)
    return `| ${row.work} | | ${figure(alone.value)} ${alone.unit} | | | under ${alone.limit} ${alone.unit}${missed} |`;
  const { ratio, low, high } = judge(row);
  const [subject, baseline] = [row.subject, row.baseline].map(
    (values) => `${figure(median(values))}${row.unit === '/s' ? '' : ' '}${row.unit}`,
  );
  const target = row.least ? `at least ${row.least}` : row.most ? `at most ${row.most}` : '';
  return `| ${row.work} | ${row.against} | ${subject} | ${baseline} | ${ratio.toFixed(2)} (${low.toFixed(2)} to ${high.toFixed(2)}) | ${target}${missed} |`;
}

/** One bar for each ratio that has a target: its cost as a multiple of its baseline's, with the target as a tick. */
export function chart(rows) {
  const shown = rows.filter((row) => row.least ?? row.most);
  const [left, scale, step] = [540, 100, 18];
  const costOf = (row, ratio) => (row.unit === '/s' ? 1 / ratio : ratio);
  const x = (cost) => (left + Math.min(cost, 4) * scale).toFixed(1);
  const height = shown.length * step + 52;
  const bars = shown.map((row, index) => {
    const { ratio, met } = judge(row);
    const [cost, y, target] = [costOf(row, ratio), 40 + index * step, row.least ?? row.most];
    return [
      `<text x="${left - 8}" y="${y + 11}" text-anchor="end">${row.work.replaceAll('`', '')}</text>`,
      `<rect x="${left}" y="${y}" width="${(x(cost) - left).toFixed(1)}" height="14" fill="${met ? '#3b78b4' : '#c8553d'}"/>`,
      `<path d="M${x(costOf(row, target))} ${y - 1}v16" stroke="#222" stroke-width="2"/>`,
      `<text x="${left + 4 * scale + 40}" y="${y + 11}" text-anchor="end">${cost.toFixed(2)}</text>`,
    ].join('');
  });
  const grid = [1, 2, 3, 4].map(
    (cost) =>
      `<path d="M${x(cost)} 34V${height - 12}" stroke="#ccc"/><text x="${x(cost)}" y="30" text-anchor="middle">${cost}</text>`,
  );
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 ${height}" font-family="sans-serif" font-size="12" fill="#222">`,
    `<rect width="1000" height="${height}" fill="#fff"/>`,
    `<text x="${left}" y="14">Cost as a multiple of the baseline's. Shorter is better; a tick is the target.</text>`,
    ...grid,
    ...bars,
    '</svg>\n',
  ].join('\n');
}
