// What the page is given, as far as it uses it. configs/monitoring.schema.json has all of it.

type Names<Value> = Record<string, Value>;
type Phase = "download" | "train" | "allreduce" | "upload" | "wait";

interface Realm { trainers: string[]; committers: string[]; pending: string[] }
interface Best { round: number; metric: string; value: number; maximizes: boolean }
interface Coverage { pooled: boolean; sites: number; realms?: string[] }
interface Evaluation { round: number; metrics: Names<number>; coverage?: Names<Coverage>; best?: Best }
interface Snapshot {
  round: number;
  rounds: number;
  realms: Names<Realm>;
  middles: string[];
  waiting_for: string[];
  metrics: Names<number>;
  recent: { seconds: number }[];
  eval?: Evaluation;
  seconds_left?: number;
  privacy?: { epsilon: number; delta: number };
  stopping: boolean;
}
interface Status extends Partial<Snapshot> { job: string; state: string; headline: string; straggler?: string }

interface Curve { rounds: number[]; values: number[] }
interface Metric { overall: Curve; realms: Names<Curve>; pooled?: boolean }
interface TimedRound { round: number; seconds: number; realms: Names<Record<Phase, number>>; absent: string[] }
interface Incident { time: number; round: number; event: string; who: string; text: string }
interface JobHistory {
  training: Names<Metric>;
  evaluation: Names<Metric>;
  timeline: TimedRound[];
  phase_totals?: Names<Record<Phase, number>>;
  incidents: Incident[];
  counts: Names<number>;
  bytes: number;
  bytes_flat: number;
}
interface PageData { status: Status; history: JobHistory }

interface ComparedRun {
  folder: string;
  job: string;
  state: string;
  headline: string;
  round: number;
  settings: Names<string>;
  training: Names<Curve & { pooled: boolean }>;
  evaluation: Names<Curve & { pooled: boolean }>;
  result?: Evaluation;
}

// One chart of a metric.
interface Panel { title: string; note: string; name: string; lines: { label: string; curve: Curve; colour?: string; width: number }[] }

// Debian's Chart.js comes without types.
declare class Chart {
  static defaults: any;
  constructor(canvas: HTMLCanvasElement, settings: object);
  data: any;
  options: any;
  update(): void;
  destroy(): void;
}
