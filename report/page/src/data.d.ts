/** A call tree with its names. */
interface Tree {
  functions: Func[];
  files: string[];
  /** Source locations: a function index, a file index or -1, and a line. */
  places: [number, number, number][];
  /** The call tree's nodes are called steps. For each, how many steps back its caller is; 0 for a process. */
  step_caller_distances: number[];
  step_places: number[];
}

/** The data of a profile, as `report/src/html` writes it. */
interface Data extends Tree {
  summary: Summary;
  duration_s: number;
  trust: { stretches: Stretch[]; losses: number[]; diagnostics: (number | null)[] };
  annotations: Annotation[];
  threads: { pid: number; tid: number; name: string }[];
  series: Series[];
}

/** The data of a comparison, as `report/src/diff/page.rs` writes it. */
interface ComparisonData extends Tree {
  comparison: Comparison;
}

/** What was compared, and each step's own weight on the old side and on the new. */
interface Comparison {
  title: string;
  facts: [string, string][];
  basis: "total" | "second" | "share";
  unit: string;
  /** The words for more, for less and for noise. */
  verdicts: [string, string, string];
  test: { sigmas: number; typical_weights: [number, number] };
  weights: [number[], number[]];
  squares: [number[], number[]];
}

/** A function's listing, as `annotate --json` has it. */
interface Annotation {
  analysis: string;
  label: string;
  module: string | null;
  samples: number;
  sources: { file: string; status: "verified" | "older" | "unverified" | "changed" | "missing" | "unread" }[];
  lines: LineRow[];
  instructions: InstructionRow[] | null;
}

/** What one row of a listing has of its function's total. */
interface Shares {
  self_pct: number;
  total_pct: number;
  calls: string[];
  follows_gap: boolean;
  file: string | null;
  line: number;
}

/** A source line. */
interface LineRow extends Shares {
  depth: number;
  function: string;
  text: string | null;
}

/** A machine instruction. */
interface InstructionRow extends Shares {
  within: string;
  address: number;
  label: string | null;
  text: string;
  inlined: string[];
  source: string | null;
}

/** The timeline of a store, as `report/src/html/overview.rs` writes it. */
interface Overview {
  from_s: number;
  to_s: number;
  recorded: number[];
  lanes: { service: string; cpu_s: number; mean: number[]; peak: number[] }[];
}

/** A function, or a process at the root of the call tree. */
interface Func {
  name: string;
  module: string;
  kind: "process" | "user" | "kernel" | "marker" | "state";
  /** The 95% margin of error of its share of self CPU time, in the whole recording. */
  error_pct: number | null;
}

/** The samples of one analysis, with an entry for each time slot, thread and stack. */
interface Series {
  analysis: "cpu" | "wait" | "io" | "memory" | "microarch" | "calls";
  subject: string;
  unit: "nanoseconds" | "bytes" | "cycles" | "calls";
  slot_starts: number[];
  threads: number[];
  steps: number[];
  weights: number[];
  counts: number[];
  /** 1 for an idle wait. Empty for the other analyses. */
  idle: number[];
}

/** One point of the charts of overhead and sampling rate. */
interface Stretch {
  from_s: number;
  to_s: number;
  overhead_pct: number;
  rate_hz: number;
  gap: number;
}

/** The JSON report, as docs/formats.md describes it. */
interface Summary {
  complete: boolean;
  damaged_bytes: number;
  findings: { text: string; command: string }[];
  collection: {
    target: string;
    unix_time_s: number;
    kernel: string;
    architecture: string;
    cpus: number;
    event: string;
    kernel_stacks: boolean;
  } | null;
  exit_status: number | null;
  coverage_pct: number;
  trust: { analysis: string; samples: number; cut_pct: number; unsampled_pct: number }[];
  cpu: { target_s: number; unsampled_s: number };
  samples: { taken: number; lost: number; truncated: number };
  overhead: { budget_pct: number | null; measured_pct: number | null };
  filter: { description: string } | null;
  crashes: Crash[] | null;
  diagnostics: { severity: string; code: string; message: string; cause: string; fix: string }[];
  wait: (Waits & { threads: (Waits & { tid: number; name: string })[]; delaying: WaitStacks; idle: WaitStacks }) | null;
  io: { processes: Traffic[]; devices: Device[] } | null;
  memory: (Faults & { unattributed_bytes: number; oom_kills: number; processes: Resident[]; stacks: (Faults & { frames: string[]; margin_bytes: number })[] }) | null;
  microarch: { cores: Core[]; functions: (Counts & { name: string })[] } | null;
  calls: Calls[] | null;
}

/** A process that died of a signal. */
interface Crash {
  pid: number;
  process: string;
  signal: string;
  out_of_memory: boolean;
  time_s: number;
  last_stack: string[];
}

/** Off-CPU time, by the reason for waiting. */
interface Waits {
  sleeping_s: number;
  disk_s: number;
  lock_s: number;
  runnable_s: number;
}

/** Some waits, and the stacks that have most of their time. */
interface WaitStacks {
  wait_s: number;
  stacks: { frames: string[]; user_frames: number; wait_s: number }[];
}

/** The bytes that one process read and wrote. */
interface Traffic {
  pid: number;
  name: string;
  read_bytes: number;
  written_bytes: number;
  disk_read_bytes: number;
  disk_written_bytes: number;
  written_back_bytes: number;
}

/** A block device's statistics over a range of time. */
interface Load {
  time_s: number;
  length_s: number;
  requests: number;
  read_bytes: number;
  written_bytes: number;
  utilisation_pct: number;
  queue_depth: number;
  mean_latency_s: number | null;
  latencies: { below_s: number; requests: number }[] | null;
}

/** A block device's load, in total and over time. */
interface Device extends Load {
  name: string;
  writers: { name: string; is_target: boolean; written_bytes: number; written_back_bytes: number }[];
  timeline: Load[];
}

/** The bytes faulted in, and the part that stayed resident. */
interface Faults {
  faulted_bytes: number;
  growth_bytes: number;
  verdict: string;
}

/** The resident size of one process over time. */
interface Resident {
  pid: number;
  name: string;
  first_bytes: number;
  peak_bytes: number;
  last_bytes: number;
  resident: [number, number][];
}

/** Hardware event counts; null for a missing counter. */
interface Counts {
  cycles: number | null;
  instructions: number | null;
  ipc: number | null;
  cache_misses: number | null;
  branch_misses: number | null;
}

/** The counts of one PMU. */
interface Core extends Counts {
  pmu: string;
  counted_pct: number;
  top_down: { retiring_pct: number; bad_speculation_pct: number; front_end_pct: number; back_end_pct: number } | null;
}

/** The call count of one probed function. */
interface Calls {
  function: string;
  module: string;
  calls: number;
  exact: boolean;
  estimate: number | null;
  per_call_s: number | null;
}

/** A range of time, in seconds since the start, or for a store in Unix time. */
type TimeRange = [number, number];
