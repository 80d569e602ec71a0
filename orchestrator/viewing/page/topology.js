// The aggregators, and below each its realms with their rings.

const MOST_REALMS = 12;
const MOST_MEMBERS = 12;
const MOST_JOINERS = 3;

/** @type {(tag: string, attributes: Names<string | number>, ...children: (Node | string)[]) => SVGElement} */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @type {(id: string, roles: string[], x: number, y: number) => SVGElement} */
function trainerShape(id, roles, x, y) {
  return shape("g", { class: roles.join(" "), "data-trainer": id, transform: `translate(${x} ${y})` },
    shape("title", {}, `${id}: ${roles.join(", ")}`),
    shape("circle", { r: 11 }),
    shape("text", {}, id.slice(id.lastIndexOf("/") + 1)));
}

/**
 * The committer is at the top, where the uplink arrives. Trainers without a ring each have their own.
 * @type {(realm: Realm, awaited: Set<string>) => SVGElement}
 */
function ringShape(realm, awaited) {
  const committers = new Set(realm.committers);
  const urgency = (/** @type {string} */ id) => 2 * Number(committers.has(id)) + Number(awaited.has(id));
  const urgent = new Set([...realm.trainers].sort((a, b) => urgency(b) - urgency(a)).slice(0, MOST_MEMBERS));
  const shown = realm.trainers.filter((id) => urgent.has(id));
  const top = Math.max(shown.findIndex((id) => committers.has(id)), 0);
  const [x, y, radius] = [65, 74, 46];
  const lines = committers.size > 1 ? [] : [shape("circle", { class: "track", cx: x, cy: y, r: radius })];
  const nodes = shown.map((id, place) => {
    const angle = (2 * Math.PI * (place - top)) / shown.length;
    const [x2, y2] = [x + radius * Math.sin(angle), y - radius * Math.cos(angle)];
    if (committers.has(id)) lines.push(shape("line", { class: "uplink", x1: x, y1: 0, x2, y2 }));
    return trainerShape(id, [committers.has(id) ? "committer" : "member", ...(awaited.has(id) ? ["awaited"] : [])], x2, y2);
  });
  const joiners = realm.pending.slice(0, MOST_JOINERS)
    .map((id, place, all) => trainerShape(id, ["pending"], x + 22 * (place - (all.length - 1) / 2), y));
  return shape("svg", { viewBox: "0 0 130 136", role: "img" }, ...lines, ...nodes, ...joiners);
}

/** @type {(name: string, realm: Realm, awaited: string[]) => HTMLElement} */
function realmCard(name, realm, awaited) {
  const card = element("div", "realm", ringShape(realm, new Set(awaited)), element("h3", "", name),
    element("small", "", counted(realm.trainers.length, "trainer")));
  if (realm.committers.length === 1) card.append(element("small", "", `${realm.committers[0]} commits`));
  if (realm.pending.length) card.append(element("small", "", `pending: ${listing(realm.pending)}`));
  // It is always one line, so that the page does not jump as members finish.
  const note = awaited.length ? `awaits ${awaited.length > 1 ? counted(awaited.length, "trainer") : awaited[0]}` : "\u00a0";
  card.append(element("small", "awaiting", note));
  return card;
}

/** @type {(realms: Names<Realm>, middles: string[], waitingFor: string[]) => HTMLElement[]} */
function topology(realms, middles, waitingFor) {
  const awaitedIn = (/** @type {string} */ name) => waitingFor.filter((id) => id.slice(0, id.lastIndexOf("/")) === name);
  const awaitedRealms = new Set(waitingFor.map((id) => id.slice(0, id.lastIndexOf("/"))));
  const all = Object.keys(realms);
  const shown = [...all].sort((a, b) => Number(awaitedRealms.has(b)) - Number(awaitedRealms.has(a))).slice(0, MOST_REALMS).sort();
  /** @type {(name: string, among: string[]) => string} */
  const above = (name, among) =>
    among.filter((middle) => `${name}/`.startsWith(`${middle}/`)).sort((a, b) => b.length - a.length)[0] || "";

  /** @type {(tier: string) => HTMLElement[]} */
  const branch = (tier) => [
    element("div", "hub", tier ? `${tier}/aggregator` : "aggregator"),
    element("div", "spokes",
      ...middles.filter((middle) => above(middle, middles.filter((other) => other !== middle)) === tier)
        .filter((middle) => shown.some((name) => `${name}/`.startsWith(`${middle}/`)))
        .map((middle) => element("div", "tier", ...branch(middle))),
      ...shown.filter((name) => above(name, middles) === tier).map((name) => realmCard(name, realms[name], awaitedIn(name)))),
  ];
  const rest = all.length > shown.length ? `and ${counted(all.length - shown.length, "more realm")}` : "";
  return [...branch(""), element("p", "note", rest)];
}
