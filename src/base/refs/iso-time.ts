const ISO_TIME =
  /^(\d{4}|[+-]\d{6})-(\d\d)-(\d\d)(?:(?:t|\s+)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?$/i;

export interface IsoTime {
  /** Taken as UTC where the text has no zone. */
  timeMs: number;
  hasClock: boolean;
  hasZone: boolean;
}

/** Undefined for any other text, and for a date or time that does not exist. `Date.parse` alone accepts 30 February. */
export function readIsoTime(text: string): IsoTime | undefined {
  const match = ISO_TIME.exec(text);
  if (!match) return undefined;
  const [, year, month, day, hour, minute = '00', second = '00', fraction = '', zone] = match;
  const clock = `${(hour ?? '').padStart(2, '0')}:${minute}:${second}.${fraction.padEnd(3, '0').slice(0, 3)}`;
  const wall = `${year}-${month}-${day}T${clock}`;
  const timeMs = Date.parse(wall + offsetOf(zone));
  if (Number.isNaN(timeMs) || new Date(`${wall}Z`).getUTCDate() !== Number(day)) return undefined;
  return { timeMs, hasClock: hour !== undefined, hasZone: zone !== undefined };
}

function offsetOf(zone = 'Z'): string {
  if (!/^[+-]/.test(zone)) return 'Z';
  return `${zone.slice(0, 3)}:${zone.length > 3 ? zone.slice(-2) : '00'}`;
}
