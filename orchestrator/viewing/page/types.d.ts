// What the page is given, as far as it uses it. configs/monitoring.schema.json has all of it.

type Names<Value> = Record<string, Value>;
type Phase = "download" | "train" | "allreduce" | "upload" | "wait";

interface Realm { trainers: string[]; committers: string[]; pending: string[] }
interface Snapshot {
  round: number;
  rounds: number;
  realms: Names<Realm>;
  middles: string[];
  waiting_for: string[];
  metrics: Names<number>;
  recent: { seconds: number }[];
  eval?: { metrics: Names<number> };
  seconds_left?: number;
  stopping: boolean;
}
interface Status extends Partial<Snapshot> { job: string; state: string; headline: string; straggler?: string }

interface Curve { rounds: number[]; values: number[] }
interface Metric { overall: Curve; realms: Names<Curve> }
interface TimedRound { round: number; seconds: number; realms: Names<Record<Phase, number>>; absent: string[] }
interface Incident { time: number; round: number; event: string; who: string; text: string }
interface JobHistory {
  training: Names<Metric>;
  evaluation: Names<Metric>;
  timeline: TimedRound[];
  incidents: Incident[];
  counts: Names<number>;
  bytes: number;
  bytes_flat: number;
}
interface PageData { status: Status; history: JobHistory }

// Debian's Chart.js comes without types.
declare class Chart {
  static defaults: any;
  constructor(canvas: HTMLCanvasElement, settings: object);
  data: any;
  options: any;
  update(): void;
  destroy(): void;
}
