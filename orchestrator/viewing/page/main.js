// Draws a job's status and history, and keeps a live page up to date.

const POLL_MS = 500;
const PATIENCE_MS = 5000;

/** @type {(status: Status) => string[][]} */
function tilesOf({ state, round, rounds = 0, realms = {}, metrics = {}, recent = [], eval: test, seconds_left: left, stopping, privacy }) {
  if (round === undefined) return [];
  const trainers = Object.values(realms).reduce((sum, realm) => sum + realm.trainers.length, 0);
  const tiles = [["Round", `${round.toLocaleString("en")} / ${rounds.toLocaleString("en")}`]];
  const [trained] = leadingNames(metrics);
  if (trained !== undefined) tiles.push([`Training ${trained}`, metricText(trained, metrics[trained])]);
  const measured = test ? leadingNames(test.metrics) : [];
  const tested = [test && test.best && test.best.metric, "accuracy", measured[0]].find((name) => name && measured.includes(name));
  if (test && tested) tiles.push([`Test ${tested}`, metricText(tested, test.metrics[tested]), coverageText(test, tested)]);
  const best = test && test.best;
  if (best) tiles.push([`Best ${best.metric}`, metricText(best.metric, best.value), `round ${best.round}`]);
  if (privacy) tiles.push(["Epsilon", privacy.epsilon.toPrecision(3), `delta ${privacy.delta}`]);
  tiles.push(["Trainers", trainers.toLocaleString("en")]);
  if (recent.length) tiles.push(["Last round", timeText(recent[recent.length - 1].seconds)]);
  if (left && state === "running" && !stopping) tiles.push(["Time left", timeText(left)]);
  return tiles;
}

/** @type {(job: string, state: string, headline: string) => void} */
function drawState(job, state, headline) {
  document.title = `${job}: ${state}`;
  document.body.dataset.state = state;
  write("job", job);
  write("state", state);
  write("headline", headline);
}

/** @type {(status: Status) => void} */
function drawStatus(status) {
  const { state, realms = {}, middles = [] } = status;
  drawState(status.job, state, status.headline);
  Object.assign(byId("progress"), { max: status.rounds || 1, value: status.round || 0 });
  const tiles = tilesOf(status);
  fill("tiles", tiles, () => tiles.map(([name, value, note = ""]) =>
    element("div", "", element("dt", "", name), element("dd", "", value), element("small", "", note))));
  const awaited = (["waiting", "running"].includes(state) && status.waiting_for) || [];
  write("members-title", ["done", "failed", "unfinished"].includes(state) ? "Who was there at the end?" : "Whom is it waiting for?");
  fill("topology", [realms, middles, awaited], () => topology(realms, middles, awaited));
}

/** @type {(history: JobHistory) => void} */
function drawTraffic({ bytes, bytes_flat: flat }) {
  const ratio = flat / bytes;
  const comparison = ratio > 1.05 ? `${Math.round(100 - 100 / ratio)}% less than` : ratio > 0.95 ? "About as much as" : "More than";
  write("saving", flat ? `${comparison} if each trainer had its own uncompressed uplink.` : "No round has been counted so far.");
  const amounts = flat ? Object.entries({ "this job": bytes, "flat federated learning": flat }) : [];
  fill("bars", amounts, () => amounts.flatMap(([name, amount]) => {
    const bar = element("div", "");
    bar.style.width = `${(100 * amount) / Math.max(bytes, flat)}%`;
    return [element("p", "", name, element("b", "", byteText(amount))), bar];
  }));
}

/** @type {(history: JobHistory) => void} */
function drawShares({ phase_totals: totals = {} }) {
  const rows = Object.entries(totals).flatMap(([realm, { train, download, allreduce, upload, wait }]) => {
    const columns = [train, download, allreduce, upload, wait];
    const whole = columns.reduce((sum, seconds) => sum + seconds);
    return whole > 0 ? [[realm, ...columns.map((seconds) => `${((100 * seconds) / whole).toFixed(1)}%`)]] : [];
  });
  byId("shares").hidden = !rows.length;
  fill("share-rows", rows, () => rows.map(([realm, ...shares]) =>
    element("tr", "", element("th", "", realm), ...shares.map((share) => element("td", "", share)))));
}

/** @type {(incident: Incident) => HTMLElement} */
function incidentRow({ time, round, event, who, text }) {
  const date = new Date(1000 * time);
  const when = element("small", "", `${date.toLocaleTimeString("en-GB")}, round ${round}`);
  when.title = date.toString();
  return element("li", "", when, element("span", `kind ${event.replace(/\W/g, "")}`, event),
    element("span", "", element("b", "", who), who && event !== "join" ? ": " : " ", text));
}

/** @type {(data: PageData) => void} */
function drawHistory({ status, history }) {
  const { counts, incidents, timeline } = history;
  drawCurves(history);
  drawTimeline(timeline);
  write("straggler", status.straggler || (timeline.length ? "No realm has stood out in the last rounds." : "No round has ended so far."));
  byId("straggler").classList.toggle("alert", Boolean(status.straggler));
  drawShares(history);
  drawTraffic(history);
  const nouns = Object.entries({ join: "join", leave: "departure", rejected: "rejection", warning: "warning" });
  write("tally", nouns.map(([event, noun]) => counted(counts[event] || 0, noun)).join(", "));
  fill("incidents", incidents, () => incidents.map(incidentRow).reverse());
}

/** @type {() => Promise<PageData>} */
async function fetchData() {
  const request = new AbortController();
  setTimeout(() => request.abort(), PATIENCE_MS);
  return (await fetch("data.json", { signal: request.signal })).json();
}

/** @type {(given: {live: boolean, data: PageData}) => Promise<void>} */
async function start({ live, data: first }) {
  let data = first;
  const redraw = () => drawHistory(data);
  drawStatus(data.status);
  redraw();
  byId("scrub").addEventListener("input", redraw);
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

  const update = (/** @type {PageData} */ next) => {
    const changed = JSON.stringify(next.history) !== JSON.stringify(data.history);
    data = next;
    drawStatus(data.status);
    if (changed) redraw();
  };
  const goOffline = () => {
    const { job, state } = data.status;
    if (!["done", "failed"].includes(state)) drawState(job, "offline", "the dashboard's server does not answer, so what follows is old");
  };
  while (live) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    await fetchData().then(update, goOffline);
  }
}
