export interface Progress {
  /** What is being done, such as "Loading orders". */
  step: string;
  done: number;
  /** Absent where it is not known. */
  total?: number;
}

/** How whoever waits for a long job follows it, and cancels it. */
export interface Task {
  signal: AbortSignal;
  progress: (progress: Progress) => void;
}

/** A task that is an operation. */
export interface OperationTask extends Task {
  /** Its id in the journal, or 0 for one that only reads. */
  operation: number;
}
