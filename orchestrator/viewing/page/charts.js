// The learning curves and the timeline, in Chart.js.

/** @type {Phase[]} */
const PHASES = ["download", "train", "allreduce", "upload", "wait"];
// Each stands out from both a light and a dark card.
const COLOURS = ["#3b82e8", "#e58a1f", "#1fa67a", "#d6569b", "#8f6be0", "#1ba7c4", "#b0921a", "#e0604d", "#7f9c2c",
  "#a0785a", "#6c7ae0", "#8a94a3"];

/** @type {(place: number) => string} */
const colourAt = (place) => COLOURS[place % COLOURS.length];

/** @type {Map<HTMLElement, Chart>} */
const charts = new Map();

/** @type {(box: HTMLElement, type: string, data: object, options: object) => void} */
function plot(box, type, data, options) {
  Object.assign(Chart.defaults, { color: themed("faint"), borderColor: themed("line"), animation: false, maintainAspectRatio: false });
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Chart.defaults.plugins.legend.display = false;
  const chart = charts.get(box);
  if (chart) Object.assign(chart, { data, options }).update();
  else charts.set(box, new Chart(/** @type {HTMLCanvasElement} */ (box.firstChild), { type, data, options }));
}

/** @type {(id: string, entries: string[][]) => void} */
function drawLegend(id, entries) {
  fill(id, entries, () => entries.map(([name, colour]) => {
    const swatch = element("i", "");
    swatch.style.background = colour;
    return element("li", "", swatch, name);
  }));
}

/** @type {(box: HTMLElement, panel: Panel) => void} */
function drawPanel(box, { name, lines }) {
  const datasets = lines.map(({ label, curve, colour, width }) => ({
    label, borderWidth: width, borderColor: colour, backgroundColor: colour, pointRadius: curve.rounds.length > 1 ? 0 : 3,
    data: curve.rounds.map((x, i) => ({ x, y: curve.values[i] })),
  }));
  plot(box, "line", { datasets }, {
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: {
      x: {
        type: "linear", bounds: "data", grid: { display: false },
        ticks: { precision: 0, maxTicksLimit: 6, maxRotation: 0, includeBounds: false },
      },
      y: {
        grid: { color: themed("line"), drawBorder: false },
        ticks: { maxTicksLimit: 5, callback: (/** @type {number} */ value) => metricText(name, value) },
      },
    },
    plugins: { tooltip: { callbacks: {
      title: (/** @type {any[]} */ [item]) => `round ${item.raw.x}`,
      label: (/** @type {any} */ item) => `${item.dataset.label}: ${metricText(name, item.raw.y)}`,
    } } },
  });
}

/** @type {(panels: Panel[]) => void} */
function drawPanels(panels) {
  byId("no-curves").hidden = panels.length > 0;
  fill("curves", panels.map(({ title, note }) => [title, note]), () => panels.map(({ title, note }) =>
    element("div", "", element("h3", "", title, element("small", "", ` by round, ${note}`)), element("div", "plot",
      element("canvas", "")))));
  for (const [box, chart] of charts) {
    if (!box.isConnected && charts.delete(box)) chart.destroy();
  }
  byId("curves").querySelectorAll(".plot").forEach((box, i) => drawPanel(/** @type {HTMLElement} */ (box), panels[i]));
}

/** @type {(history: JobHistory) => void} */
function drawCurves({ training, evaluation }) {
  const metrics = Object.entries({ training, test: evaluation })
    .flatMap(([kind, all]) => leadingNames(all).map((name) => ({ title: `${kind} ${name}`, name, metric: all[name] })));
  const realms = [...new Set(metrics.flatMap(({ metric }) => Object.keys(metric.realms)))].sort();
  const colours = new Map((realms.length > 1 ? realms : []).map((realm, i) => [realm, colourAt(i)]));
  drawLegend("curve-legend", colours.size ? [["overall", themed("ink")], ...colours] : []);
  drawPanels(metrics.map(({ title, name, metric }) => ({
    title, name, note: combinedText(metric.pooled),
    lines: [{ label: "overall", curve: metric.overall, colour: themed("ink"), width: 2 },
      ...Object.entries(metric.realms).filter(([realm]) => colours.has(realm))
        .map(([realm, curve]) => ({ label: realm, curve, colour: colours.get(realm), width: 1.25 }))],
  })));
}

/**
 * Rounds are laid end to end. In the asynchronous mode a commit can be longer than the round that it is counted in.
 * @type {(rounds: TimedRound[]) => {bars: Map<string, object[]>, starts: number[], end: number}}
 */
function layOut(rounds) {
  /** @type {Map<string, object[]>} */
  const bars = new Map([...PHASES, "no commit"].map((name) => [name, []]));
  const starts = [];
  let end = 0;
  for (const { round, seconds, realms, absent } of rounds) {
    const start = end;
    /** @type {(name: string, y: string, from: number, length: number) => number} */
    const add = (name, y, from, length) => {
      (bars.get(name) || []).push({ y, round, x: [from, from + length] });
      end = Math.max(end, from + length);
      return from + length;
    };
    starts.push(start);
    end += seconds;
    for (const [realm, phases] of Object.entries(realms)) PHASES.reduce((from, name) => add(name, realm, from, phases[name]), start);
    for (const realm of absent) add("no commit", realm, start, end - start);
  }
  return { bars, starts, end };
}

/** @type {(timeline: TimedRound[]) => void} */
function drawTimeline(timeline) {
  const box = byId("timeline");
  const slider = /** @type {HTMLInputElement} */ (byId("scrub").querySelector("input"));
  const width = byId("time").clientWidth > 700 ? 8 : 3;
  const follows = slider.value === slider.max || !slider.max;
  slider.max = String(Math.max(timeline.length - width, 0));
  if (follows) slider.value = slider.max;
  byId("scrub").hidden = timeline.length <= width;

  const rounds = timeline.slice(Number(slider.value)).slice(0, width);
  const labels = [...new Set(rounds.flatMap((each) => [...Object.keys(each.realms), ...each.absent]))].sort();
  const { bars, starts, end } = layOut(rounds);
  const colourOf = (/** @type {string} */ name) => (name === "no commit" ? `${themed("bad")}55` : themed(name));
  const shown = [...bars].filter(([, data]) => data.length);
  drawLegend("phase-legend", shown.map(([name]) => [name, colourOf(name)]));
  box.hidden = !labels.length;
  box.style.height = `${48 + 28 * labels.length}px`;
  const datasets = shown.map(([label, data]) => ({ label, data, backgroundColor: colourOf(label), grouped: false }));
  /** @type {(value: number, place: number) => string[]} */
  const caption = (_, place) => [`round ${rounds[place].round}`, timeText(rounds[place].seconds)];
  plot(box, "bar", { labels, datasets }, {
    indexAxis: "y",
    scales: {
      x: {
        min: 0, max: end, grid: { color: themed("faint"), z: 1, drawBorder: false },
        afterBuildTicks: (/** @type {any} */ axis) => { axis.ticks = starts.map((value) => ({ value })); },
        ticks: { align: "start", maxRotation: 0, callback: caption },
      },
      y: { grid: { display: false, drawBorder: false }, ticks: { color: themed("ink"), autoSkip: false } },
    },
    plugins: { tooltip: { callbacks: {
      title: (/** @type {any[]} */ [item]) => `${item.raw.y}, round ${item.raw.round}`,
      label: (/** @type {any} */ item) => `${item.dataset.label}: ${timeText(item.raw.x[1] - item.raw.x[0])}`,
    } } },
  });
}
