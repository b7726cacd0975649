// The map of the fleet

const map = byId("map");
const MOST_LABELLED = 300;
const LEVELS = ["all free", "over 75% free", "over 50%", "over 25%", "some", "full"];
let shown = [];

const level = ([free, size, unhealthy]) =>
  free >= size + unhealthy ? 0 : Math.min(5 - Math.ceil((4 * free) / (size + unhealthy)), 5);
const isOpen = (node) => !node.closed && !node.unknown;

// Each room is [free, size, unhealthy]. No NUMA node has more free than the node's requests leave.
function roomsOf(node, resource) {
  const [requested, size, unhealthy] = node.totals[resource] ?? [0, 0, 0];
  const left = Math.max(size - requested, 0);
  const rooms = node.zones?.[resource] ?? [[left, size, unhealthy]];
  return rooms.map(([free, ...rest]) => [Math.min(free, left), ...rest]);
}

function hasWholeZone(node, resource) {
  if (!isOpen(node) || !(node.zones?.[resource] || layouts[node.layout].zones.length === 1)) return false;
  return roomsOf(node, resource).some(([free, size, unhealthy]) => size && free === size && !unhealthy);
}

const FILTERS = {
  all: () => true,
  whole: hasWholeZone,
  free: (node, resource) => isOpen(node) && roomsOf(node, resource).some(([free]) => free),
  closed: (node) => node.closed,
  tainted: (node) => node.taints.length,
  unhealthy: (node) => Object.values(node.totals).some((total) => total[2]),
  unknown: (node) => node.unknown,
  findings: (node) => node.findings.length,
};

function roomLines(node, resource) {
  if (node.unknown) return [`unknown, as ${node.unknown}`];
  if (!node.totals[resource]) return [`no ${resource}`];
  const rooms = roomsOf(node, resource);
  if (!node.zones?.[resource]) return [`whole node: ${roomText(resource, rooms[0])}`];
  // Free devices are of little use without free CPUs beside them.
  const cpus = resource !== "cpu" && node.zones.cpu && roomsOf(node, "cpu");
  return rooms.map((room, i) => {
    const beside = cpus && room[0] ? `, with ${plural(cpus[i][0] / 1000, "CPU")}` : "";
    return `NUMA ${layouts[node.layout].zones[i].id}: ${roomText(resource, room)}${beside}`;
  });
}

const remarks = (node) => [
  node.closed,
  node.taints.length && `tainted ${node.taints.join(", ")}`,
  node.uncertain && "one of several possible states",
  node.findings.length && plural(node.findings.length, "finding"),
].filter(Boolean);

function cells(node, resource, labelled) {
  if (node.closed) return [make("i", "closed", labelled && make("span", "", node.closed.split(",")[0]))];
  if (node.unknown) return [make("i", "unknown", labelled && make("span", "", "unknown"))];
  const rooms = roomsOf(node, resource);
  const roomy = rooms.length <= 2;
  return rooms.map((room) => {
    const [free, size, unhealthy] = room;
    if (!size && !unhealthy) return make("i", "absent", labelled && roomy && make("span", "", "none"));
    const number = isBytes(resource) && free >= 2 ** 30 ? `${Math.floor(free / 2 ** 30)}${roomy ? "Gi" : ""}` : amount(resource, free);
    const text = labelled && rooms.length <= 4 && (roomy ? `${number} free` : number);
    return make("i", `h${level(room)}${unhealthy ? " unhealthy" : ""}`, text);
  });
}

// Thousands are laid out at each keystroke, so one without patterns is a single element in bands.
function fillSmall(element, node, resource) {
  const rooms = roomsOf(node, resource);
  element.classList.toggle("tainted", node.taints.length > 0);
  if (!isOpen(node) || rooms.some(([, size, unhealthy]) => !size || unhealthy)) {
    const drawn = cells(node, resource, false);
    if (drawn.length > 1) element.append(...drawn);
    else element.classList.add(...drawn[0].classList);
    return;
  }
  const edge = (i) => `${(100 * i) / rooms.length}%`;
  const bands = rooms.map((room, i) => `var(--h${level(room)}) ${edge(i)} ${edge(i + 1)}`);
  element.style.backgroundImage = `linear-gradient(90deg, ${bands})`;
}

function tile(node, resource, form) {
  const element = make("div", "tile");
  const [lines, notes] = [roomLines(node, resource), remarks(node)];
  if (form === "dense") {
    fillSmall(element, node, resource);
  } else {
    const marks = `${node.taints.length ? "◆" : ""}${node.findings.length ? "⚑" : ""}`;
    const name = make("b", "", form === "list" ? node.name : node.label);
    element.append(make("div", "name", name, make("span", "", marks)), make("div", "cells", ...cells(node, resource, true)));
    if (form === "list") {
      element.append(make("p", "quiet", ...[...lines, ...notes].map((text) => make("span", "word", text))));
    }
  }
  element.title = [`${node.name}, ${resource}`, ...lines, ...notes].join("\n");
  element.setAttribute("role", "option");
  element.setAttribute("aria-label", element.title);
  return element;
}

function sortKey(order, node, resource) {
  if (order === "findings") return -node.findings.length;
  if (!node.totals[resource]) return Number.MAX_VALUE;
  if (order === "name") return 0;
  const rooms = roomsOf(node, resource);
  const size = sum(rooms.map((room) => room[1] + room[2]));
  if (!isOpen(node)) return Number.MAX_SAFE_INTEGER;
  if (order === "scattered") {
    // Free on NUMA nodes that are partly used, other than the roomiest of them.
    const broken = rooms.filter(level).map(([free]) => free);
    return Math.max(0, ...broken) - sum(broken);
  }
  return (order === "fullest" ? 1 : -1) * (sum(rooms.map(([free]) => free)) / size);
}

function namesOn(node) {
  return (node.names ??= [
    node.name,
    ...node.holders.map((holder) => holder.name ?? ""),
    ...node.dra.flatMap((device) => device.holders ?? []).map((holder) => holder.claim),
    ...node.others,
    ...node.failed.map(([name]) => name),
    ...node.findings.flatMap((i) => findings[i].pods),
    ...node.device_ids,
  ].map((name) => name.toLowerCase()));
}

// 0 for the node of that very name, 1 for a pod or device of that name, and 2 for a part of one.
function closeness(node, words) {
  if (!words.length) return 2;
  const at = namesOn(node).findIndex((name) => words.some((word) => isNamed(name, word)));
  return at < 0 ? 2 : Math.min(at, 1);
}

function leftOut(resource) {
  const having = nodes.filter((node) => node.totals[resource]);
  const reasons = [
    [(node) => node.closed, "closed"],
    [(node) => !node.closed && node.unknown, "unknown"],
    [(node) => isOpen(node) && !node.zones?.[resource] && layouts[node.layout].zones.length > 1, `where ${resource} is not tied to one NUMA node`],
  ].map(([test, text]) => [having.filter(test).length, text]).filter(([n]) => n);
  return reasons.length ? ` Left out: ${reasons.map(([n, text]) => `${count(n)} ${text}`).join(", ")}.` : "";
}

function drawMap({ resource, show, sort, search, as }) {
  const words = wordsOf(search);
  const found = words.length ? nodes.filter((node) => matches((node.text ??= namesOn(node).join(" ")), words)) : nodes;
  shown = found
    .filter((node) => FILTERS[show](node, resource))
    .map((node) => [closeness(node, words), sortKey(sort, node, resource), node])
    .sort((a, b) => a[0] - b[0] || a[1] - b[1])
    .map((row) => row[2]);
  const form = as === "list" ? "list" : as === "small" || shown.length > MOST_LABELLED ? "dense" : "";
  const tiles = document.createDocumentFragment();
  select(null);
  for (const node of shown) tiles.append(((node.tiles ??= {})[`${form} ${resource}`] ??= tile(node, resource, form)));
  map.className = form;
  map.replaceChildren(tiles);
  map.scrollTop = 0;
  const hidden = words.length && found.length > shown.length ? ` “Show” hides ${count(found.length - shown.length)} more that match.` : "";
  byId("count").textContent = `${count(shown.length)} of ${plural(nodes.length, "node")}.${show === "whole" ? leftOut(resource) : ""}${hidden}`;
  byId("names").value = shown.map((node) => node.name).join("\n");
}

function select(node) {
  const before = map.querySelector("[aria-selected]");
  before?.removeAttribute("aria-selected");
  before?.removeAttribute("tabindex");
  const element = map.children[shown.indexOf(node)];
  if (!element) return;
  element.setAttribute("aria-selected", "true");
  element.tabIndex = 0;
  // Only the map scrolls, and not the page.
  const top = element.offsetTop - 8;
  map.scrollTop = Math.max(Math.min(map.scrollTop, top), top + element.offsetHeight + 16 - map.clientHeight);
}

// The node that a key moves to, if it is one of the map's keys.
function neighbour(node, key) {
  const columns = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const step = {
    ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns,
    PageUp: -10 * columns, PageDown: 10 * columns, Home: -Infinity, End: Infinity,
  }[key];
  return step && shown[Math.max(0, Math.min(shown.indexOf(node) + step, shown.length - 1))];
}

map.style.setProperty("--label", `${Math.min(18, nodes.reduce((most, node) => Math.max(most, node.label.length), 15)) + 2}ch`);
byId("heat-legend").append(
  ...LEVELS.map((text, i) => key(make("i", `h${i}`), text)),
  key(make("i", "h0 unhealthy"), "unhealthy devices"),
  key(make("i", "absent"), "has none"),
  key(make("i", "closed"), "closed to pods"),
  key(make("i", "unknown"), "unknown"),
  key("◆", " tainted"),
  key("⚑", " findings"),
);

