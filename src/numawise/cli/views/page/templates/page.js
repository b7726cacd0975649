"use strict";
// Names from the cluster only ever become text nodes and attribute values.
const byId = (id) => document.getElementById(id);
const { resources, layouts, nodes } = JSON.parse(byId("data").textContent);
const map = byId("map");
const MOST_LABELLED = 120;
const COLOURS = 8;
let shown = [];
let chosen = null;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const count = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const isKnown = (node) => node.layout !== undefined;

function amount(resource, n) {
  if (resource === "cpu") return count(n / 1000);
  if (!/memory$|^hugepages-/.test(resource)) return count(n);
  return n >= 2 ** 30 ? `${count(n / 2 ** 30)}Gi` : `${count(n / 2 ** 20)}Mi`;
}

const useText = (resource, [used, size]) => `${amount(resource, used)} of ${amount(resource, size)}`;

// The heat map

const LEVELS = ["free", "under 25%", "under 50%", "under 75%", "under 100%", "full"];
const level = ([used, size]) => (used ? Math.min(1 + Math.floor((4 * used) / size), 5) : 0);
const usesOf = (node, resource) => node.zones?.[resource] ?? [node.totals[resource] ?? [0, 0]];

function describe(node, resource) {
  if (!isKnown(node)) return `${node.name}: unknown, as ${node.unknown}`;
  if (!node.totals[resource]) return `${node.name}: no ${resource}`;
  const where = (i) => (node.zones?.[resource] ? `NUMA ${layouts[node.layout].zones[i].id}` : "whole node");
  const parts = usesOf(node, resource).map((use, i) => `${where(i)}: ${useText(resource, use)}`);
  return `${node.name}, ${resource} in use. ${parts.join("; ")}`;
}

function labelledTile(node, uses) {
  const cell = (use) => {
    if (!use[1]) return make("i", "absent");
    const text = `${Math.floor((100 * use[0]) / use[1])}${uses.length > 2 ? "" : "%"}`;
    return make("i", `h${level(use)}`, uses.length <= 4 ? text : "");
  };
  const cells = isKnown(node) ? uses.map(cell) : [make("i", "unknown")];
  return make("div", "tile", make("b", "", node.findings ? "⚑ " : "", node.name), make("div", "cells", ...cells));
}

// One element with a band for each NUMA node, since thousands must be laid out at each keystroke.
function smallTile(node, uses) {
  if (!isKnown(node)) return make("div", "tile unknown");
  if (!uses.some((use) => use[1])) return make("div", "tile absent");
  const edge = (i) => `${(100 * i) / uses.length}%`;
  const bands = uses.map((use, i) => `${use[1] ? `var(--h${level(use)})` : "transparent"} ${edge(i)} ${edge(i + 1)}`);
  const element = make("div", "tile");
  element.style.backgroundImage = `linear-gradient(90deg, ${bands})`;
  return element;
}

function tile(node, resource, labelled) {
  const element = (labelled ? labelledTile : smallTile)(node, usesOf(node, resource));
  element.title = describe(node, resource);
  element.setAttribute("role", "option");
  element.setAttribute("aria-label", element.title);
  return element;
}

function sortKey(order, node, resource) {
  if (order === "name") return 0;
  if (order === "findings") return -node.findings;
  const uses = usesOf(node, resource);
  const size = sum(uses.map((use) => use[1]));
  if (!size || !isKnown(node)) return Number.MAX_VALUE;
  const free = uses.map((use) => use[1] - use[0]);
  if (order === "scattered") {
    // Free on NUMA nodes that are partly used, other than the roomiest of them.
    const broken = free.filter((_, i) => uses[i][0]);
    return Math.max(0, ...broken) - sum(broken);
  }
  return (order === "fullest" ? 1 : -1) * (sum(free) / size);
}

function drawMap() {
  const [resource, order] = [resources[byId("resource").selectedIndex], byId("sort").value];
  const words = byId("search").value.toLowerCase().split(/\s+/);
  shown = nodes
    .filter((node) => words.every((word) => node.text.includes(word)))
    .map((node) => [sortKey(order, node, resource), node])
    .sort((a, b) => a[0] - b[0])
    .map((pair) => pair[1]);
  const labelled = shown.length <= MOST_LABELLED;
  const tiles = document.createDocumentFragment();
  for (const node of shown) tiles.append(tile(node, resource, labelled));
  map.className = labelled ? "" : "dense";
  map.replaceChildren(tiles);
  byId("count").textContent = `${count(shown.length)} of ${count(nodes.length)} nodes.`;
  if (shown.length) choose(shown.includes(chosen) ? chosen : shown[0]);
}

function choose(node) {
  const before = map.querySelector("[aria-selected]");
  before?.removeAttribute("aria-selected");
  before?.removeAttribute("tabindex");
  const element = map.children[shown.indexOf(node)];
  element.setAttribute("aria-selected", "true");
  element.tabIndex = 0;
  chosen = node;
  drawNode(node);
  return element;
}

function onKey(event) {
  const columns = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const step = {
    ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns,
    PageUp: -10 * columns, PageDown: 10 * columns, Home: -Infinity, End: Infinity,
  }[event.key];
  if (event.key === "Enter") byId("node").focus();
  if (!step || event.altKey || !shown.length) return;
  event.preventDefault();
  choose(shown[Math.max(0, Math.min(shown.indexOf(chosen) + step, shown.length - 1))]).focus();
}

// One node

function idsOf(list) {
  return list.split(",").filter(Boolean).flatMap((span) => {
    const [first, last = first] = span.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, i) => first + i);
  });
}

const holderName = (holder) => holder.name || "Not attributed to a pod";

function slot(holders, number, what, idle = "free") {
  const holder = holders[number];
  const mark = holder?.name ? [`c${number % COLOURS}`, number + 1] : ["nobody", "?"];
  const [style, text] = holder ? mark : { free: ["", ""], reserved: ["reserved", "R"], unhealthy: ["reserved", "✕"] }[idle];
  const element = make("i", `slot ${style}`, text);
  element.title = `${what}: ${holder ? holderName(holder) : idle}`;
  if (holder) element.dataset.holder = number;
  return element;
}

function slotRow(label, boxes) {
  if (!boxes.length) return [];
  const row = make("div", "slots", ...boxes);
  row.setAttribute("aria-hidden", "true"); // the table below says the same
  return [make("p", "quiet", label), row];
}

function deviceRows(node, isHere, label) {
  const holders = node.holders ?? [];
  const devices = [...layouts[node.layout].devices.entries()].filter(([, device]) => isHere(device[2]));
  return [...new Set(devices.map(([, device]) => device[0]))].flatMap((resource) => {
    const boxes = devices.filter(([, device]) => device[0] === resource).map(([i, [, id, , healthy]]) => {
      const number = holders.findIndex((holder) => holder.devices.includes(i));
      return make("span", "core device", slot(holders, number, node.device_ids ? id : resource, healthy ? "free" : "unhealthy"));
    });
    return slotRow(label(resource), boxes);
  });
}

function zoneBoxes(node) {
  const [layout, holders] = [layouts[node.layout], node.holders ?? []];
  const owners = new Map(holders.flatMap((holder, number) => idsOf(holder.cpus).map((cpu) => [cpu, number])));
  const thread = (cpu) =>
    slot(holders, owners.get(cpu), node.cpu_ids ? `CPU ${cpu}` : "A CPU", layout.reserved.includes(cpu) ? "reserved" : "free");
  const boxes = layout.zones.map((zone, i) => {
    const label = (resource) => (node.zones?.[resource] ? `${resource}: ${useText(resource, node.zones[resource][i])}` : resource);
    const memory = resources.filter((name) => /^memory$|^hugepages-/.test(name) && node.zones?.[name]?.[i][1]);
    return make(
      "div", "zone",
      make("h3", "", `NUMA ${zone.id}`),
      ...slotRow(label("cpu"), zone.cores.map((core) => make("span", "core", ...core.map(thread)))),
      ...deviceRows(node, (numa) => numa.length === 1 && numa[0] === zone.id, label),
      ...memory.map((name) => make("p", "quiet", label(name))),
    );
  });
  const loose = deviceRows(node, (numa) => numa.length !== 1, (resource) => resource);
  if (loose.length) boxes.push(make("div", "zone", make("h3", "", "On several NUMA nodes, or none"), ...loose));
  return make("div", "zones", ...boxes);
}

function holderTable(node) {
  const { devices } = layouts[node.layout];
  const pinsMemory = node.holders.some((holder) => holder.memory);
  const rows = node.holders.map((holder, number) => {
    const held = holder.devices.map((i) => devices[i]);
    const kinds = [...new Set(held.map((device) => device[0]))];
    const counts = kinds.map((kind) => `${held.filter((device) => device[0] === kind).length} × ${kind}`);
    const row = make(
      "tr", "",
      make("td", "", slot(node.holders, number, "Holder")),
      make("td", "", holderName(holder), make("span", "quiet", holder.inferred ? " (inferred)" : "")),
      make("td", "", node.cpu_ids ? holder.cpus : count(idsOf(holder.cpus).length)),
      make("td", "", (node.device_ids ? held.map((device) => device[1]) : counts).join(", ")),
      ...(pinsMemory ? [make("td", "", holder.memory)] : []),
    );
    row.dataset.holder = number;
    return row;
  });
  const titles = ["Mark", "Holder", node.cpu_ids ? "CPUs" : "Number of CPUs", "Devices", ...(pinsMemory ? ["Memory"] : [])];
  return make("table", "", make("thead", "", make("tr", "", ...titles.map((title) => make("th", "", title)))), make("tbody", "", ...rows));
}

function caveats(node) {
  if (node.unknown) return [`This node is unknown: ${node.unknown}.`, `Remedy: ${node.remedy}.`];
  const hasDevices = layouts[node.layout].devices.length > 0;
  return [
    !node.cpu_ids && `Its ${node.report} has only counts. The boxes show how many are held, not which.`,
    node.cpu_ids && !node.device_ids && hasDevices && `Its ${node.report} has only counts of devices.`,
    node.holders?.some((holder) => holder.inferred) && "Inferred holders are worked out from the bound pods; the report does not name them.",
    node.uncertain && "The kubelet may be in one of several states. This is one.",
  ].filter(Boolean);
}

const key = (mark, text) => make("span", "", mark, text);

function drawNode(node) {
  const totals = resources.filter((name) => node.totals[name]).map((name) => `${name} ${useText(name, node.totals[name])}`);
  const facts = [node.report, layouts[node.layout]?.settings, node.cordoned && "cordoned", `pods: ${node.pods.length}`, node.findings && `⚑ findings: ${node.findings}`];
  const parts = [
    make("h2", "", node.name),
    make("p", "quiet", facts.filter(Boolean).join(" · ")),
    make("p", "quiet", `Requested: ${totals.join(", ")}`),
    ...caveats(node).map((text) => make("p", "notice", text)),
  ];
  if (isKnown(node)) {
    const keys = [["c0", "1", "a pod's"], ["", "", "free or shared"], ["reserved", "R", "reserved"]];
    const legend = keys.map(([style, mark, text]) => key(make("i", `slot ${style}`, mark), text));
    if (node.cpu_ids) legend.push(key("", "A column is one core"));
    parts.push(zoneBoxes(node), make("p", "legend", ...legend));
    parts.push(node.holders ? holderTable(node) : make("p", "quiet", "No pod holds anything for itself."));
  }
  byId("node").replaceChildren(...parts);
}

function highlight(event) {
  const number = event.type === "mouseover" && event.target.closest("[data-holder]")?.dataset.holder;
  for (const element of byId("node").querySelectorAll(".slot[data-holder]")) {
    element.classList.toggle("dim", Boolean(number) && element.dataset.holder !== number);
  }
}

function reveal(node) {
  if (!shown.includes(node)) {
    byId("search").value = "";
    drawMap();
  }
  choose(node).focus();
  byId("fleet").scrollIntoView();
}

const collator = new Intl.Collator("en", { numeric: true });
nodes.sort((a, b) => collator.compare(a.name, b.name));
for (const node of nodes) node.text = [node.name, ...node.pods].join(" ").toLowerCase();
byId("resource").append(...resources.map((name) => make("option", "", name)));
byId("heat-legend").append(
  ...LEVELS.map((text, i) => key(make("i", `h${i}`), text)),
  key(make("i", "absent"), "none"),
  key(make("i", "unknown"), "unknown"),
  key("⚑", " findings"),
);
for (const id of ["search", "resource", "sort"]) byId(id).addEventListener("input", drawMap);
map.addEventListener("keydown", onKey);
map.addEventListener("click", (event) => {
  const at = [...map.children].indexOf(event.target.closest(".tile"));
  if (at >= 0) choose(shown[at]).focus();
});
byId("node").addEventListener("mouseover", highlight);
byId("node").addEventListener("mouseleave", highlight);
for (const link of document.querySelectorAll("[data-node]")) {
  const node = nodes.find((one) => one.name === link.dataset.node);
  if (node) link.addEventListener("click", () => reveal(node));
  else link.replaceWith(link.textContent);
}
drawMap();
