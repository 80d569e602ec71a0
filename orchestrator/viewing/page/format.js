// Amounts as text, and text as elements. Nothing on the page is ever parsed as HTML, so names stay names.

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(name: string) => string} */
const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** @type {(tag: string, classes: string, ...children: (Node | string)[]) => HTMLElement} */
function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children);
  return made;
}

/** @type {Map<string, string>} */
const drawnFrom = new Map();

/**
 * Fills an element anew only if its source has changed, so a reader keeps a selection or a tooltip.
 * @type {(id: string, source: unknown, make: () => (Node | string)[]) => void}
 */
function fill(id, source, make) {
  const key = JSON.stringify(source);
  if (drawnFrom.get(id) !== key) byId(id).replaceChildren(...make());
  drawnFrom.set(id, key);
}

/** @type {(id: string, text: string) => void} */
const write = (id, text) => fill(id, text, () => [text]);

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(names: string[]) => string} */
const listing = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");

/** @type {(seconds: number) => string} */
function timeText(seconds) {
  if (seconds < 0.9995) return `${(1000 * seconds).toFixed(seconds < 0.00995 ? 1 : 0)} ms`;
  if (seconds < 100) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @type {(bytes: number) => string} */
function byteText(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 5);
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** @type {(name: string, value: number) => string} */
function metricText(name, value) {
  const fraction = name === "accuracy" && value >= 0 && value <= 1;
  return fraction ? `${Number((100 * value).toFixed(1))}%` : String(Number(value.toPrecision(4)));
}

/** @type {(metrics: Names<unknown>) => string[]} */
function leadingNames(metrics) {
  const rank = (/** @type {string} */ name) => ["accuracy", "loss"].indexOf(name);
  return Object.keys(metrics).sort((a, b) => rank(b) - rank(a));
}

/** @type {(pooled: boolean | undefined) => string} */
const combinedText = (pooled) => (pooled ? "pooled" : "mean");

/** @type {(evaluation: Evaluation, metric: string) => string} */
function coverageText({ coverage = {} }, metric) {
  if (!Object.keys(coverage).includes(metric)) return "mean";
  const { pooled, sites, realms } = coverage[metric];
  return `${pooled ? "pooled over" : "mean of"} ${realms ? listing(realms) : counted(sites, "site")}`;
}
