export interface Progress {
  /** What is being done, such as "Loading orders". */
  step: string;
  done: number;
  /** Absent where it is not known. */
  total?: number;
}

/** How whoever waits for a long job follows it, and cancels it. */
export interface Watch {
  signal: AbortSignal;
  progress: (progress: Progress) => void;
}
