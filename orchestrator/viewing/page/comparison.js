// Compares several runs: the settings that differ, each run's best result, and their curves.

/**
 * The params come first. The other settings are by their paths in the job file.
 * @type {(runs: ComparedRun[]) => string[]}
 */
function differingSettings(runs) {
  const keys = [...new Set(runs.flatMap(({ settings }) => Object.keys(settings)))].sort()
    .filter((key) => new Set(runs.map(({ settings }) => settings[key])).size > 1);
  return [...keys.filter((key) => key.startsWith("params.")), ...keys.filter((key) => !key.startsWith("params."))];
}

/**
 * Best models are ranked only if all were chosen by one metric and goal, over the same sites.
 * @type {(runs: ComparedRun[]) => {run: ComparedRun, best: Best} | undefined}
 */
function winnerOf(runs) {
  const entries = runs.flatMap((run) => (run.result && run.result.best
    ? [{ run, best: run.result.best, coverage: (run.result.coverage || {})[run.result.best.metric] }] : []));
  const measures = new Set(entries.map(({ best, coverage }) => JSON.stringify([best.metric, best.maximizes, coverage])));
  if (measures.size !== 1) return undefined;
  return entries.sort((a, b) => (a.best.value - b.best.value) * (a.best.maximizes ? -1 : 1))[0];
}

/** @type {(result: Evaluation | undefined, metric: string) => HTMLElement} */
function resultCell(result, metric) {
  if (!result || !Object.keys(result.metrics).includes(metric)) return element("td", "");
  return element("td", "", metricText(metric, result.metrics[metric]), element("small", "", coverageText(result, metric)));
}

/** @type {(runs: ComparedRun[], names: string[], winner: ComparedRun | undefined) => void} */
function drawTable(runs, names, winner) {
  const settings = differingSettings(runs);
  const metrics = leadingNames(Object.fromEntries(runs.flatMap(({ result }) => Object.entries(result ? result.metrics : {}))));
  const titles = ["run", ...settings.map((key) => key.replace(/^params\./, "")), "ended", "model", ...metrics];
  const rows = runs.map((run, i) => element("tr", run === winner ? "winner" : "",
    element("th", "", names[i]),
    ...settings.map((key) => element("td", "", run.settings[key] || "")),
    element("td", "", `${run.state} after round ${run.round}`, element("small", "", run.headline)),
    element("td", "", run.result ? `${run.result.best ? "best" : "last evaluated"}, of round ${run.result.round}` : "not evaluated"),
    ...metrics.map((metric) => resultCell(run.result, metric))));
  byId("runs").append(element("thead", "", element("tr", "", ...titles.map((title) => element("th", "", title)))),
    element("tbody", "", ...rows));
}

/** @type {(runs: ComparedRun[], names: string[]) => void} */
function drawComparedCurves(runs, names) {
  /** @type {Map<string, Panel>} */
  const panels = new Map();
  for (const kind of /** @type {("training" | "evaluation")[]} */ (["evaluation", "training"])) {
    runs.forEach((run, i) => {
      for (const name of leadingNames(run[kind])) {
        const title = kind === "training" ? `training ${name}` : `test ${name}`;
        const note = combinedText(run[kind][name].pooled);
        const panel = panels.get(title + note) || { title, note, name, lines: [] };
        panel.lines.push({ label: names[i], curve: run[kind][name], colour: colourAt(i), width: 1.75 });
        panels.set(title + note, panel);
      }
    });
  }
  drawLegend("curve-legend", names.map((name, i) => [name, colourAt(i)]));
  drawPanels([...panels.values()]);
}

/** @type {(runs: ComparedRun[]) => void} */
function compare(runs) {
  const haveOwnNames = new Set(runs.map(({ job }) => job)).size === runs.length;
  const names = runs.map(({ job, folder }) => (haveOwnNames ? job : folder));
  const winner = winnerOf(runs);
  document.title = counted(runs.length, "run");
  write("heading", document.title);
  if (winner) {
    const { metric, value, round, maximizes } = winner.best;
    write("headline", `${names[runs.indexOf(winner.run)]} has the ${maximizes ? "highest" : "lowest"} ${metric}: `
      + `${metricText(metric, value)}, in round ${round}`);
  }
  drawTable(runs, names, winner && winner.run);
  const redraw = () => drawComparedCurves(runs, names);
  redraw();
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}
