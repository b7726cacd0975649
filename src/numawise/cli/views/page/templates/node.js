// The chosen node

const COLOURS = 8;
const SLOTS = {
  free: ["", "", "free or shared"],
  reserved: ["reserved", "R", "reserved"],
  unhealthy: ["reserved", "✕", "unhealthy"],
  clash: ["clash", "!!", "two owners"],
  leaked: ["leaked", "L", "leaked"],
  nobody: ["nobody", "?", "holder unknown"],
};

function idsOf(list = "") {
  return list.split(",").filter(Boolean).flatMap((span) => {
    const [first, last = first] = span.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, i) => first + i);
  });
}

function holderName(holder) {
  if (holder.name) return holder.name;
  if (holder.leaked) return "Taken by no pod";
  return holder.in_doubt ? "May be taken, though reported as free" : "Not attributed to a pod";
}

function markOf(holder, number) {
  if (holder.leaked) return SLOTS.leaked;
  return holder.name ? [`c${number % COLOURS}`, String(number + 1)] : SLOTS.nobody;
}

function slot([style, text], title, numbers = []) {
  const element = make("i", `slot ${style}`, text);
  element.title = title;
  if (numbers.length) element.dataset.holders = numbers.join(" ");
  return element;
}

// Returns a function that draws one CPU or device, given what a holder has and what it shares.
function slotsOf(node, held, shared) {
  const owners = new Map();
  node.holders.forEach((holder, number) => {
    for (const id of held(holder)) owners.set(id, [...(owners.get(id) ?? []), number]);
  });
  const clashing = new Set(node.holders.flatMap((holder) => holder.clashes ?? []).flatMap(shared));
  return (id, what, idle) => {
    const numbers = owners.get(id) ?? [];
    if (!numbers.length) return slot(SLOTS[idle], `${what}: ${idle}`);
    const first = numbers.find((number) => !node.holders[number].leaked) ?? numbers[0];
    const [style, text] = clashing.has(id) ? SLOTS.clash : markOf(node.holders[first], first);
    const names = numbers.map((number) => holderName(node.holders[number])).join(" and ");
    const title = `${what}: ${names}${idle === "free" ? "" : ` (${idle})`}`;
    return slot([style, idle === "unhealthy" ? `${text} ✕` : text], title, numbers);
  };
}

function slotRow(label, boxes) {
  if (!boxes.length) return [];
  const row = make("div", "slots", ...boxes);
  row.setAttribute("aria-hidden", "true"); // the table below says the same
  return [make("p", "quiet", label), row];
}

function zoneBoxes(node) {
  const layout = layouts[node.layout];
  const cpuSlot = slotsOf(node, (holder) => idsOf(holder.cpus), (clash) => idsOf(clash[0]));
  const deviceSlot = slotsOf(node, (holder) => holder.devices ?? [], (clash) => clash[1]);
  const thread = (cpu) => cpuSlot(cpu, node.cpu_ids ? `CPU ${cpu}` : "A CPU", layout.reserved.includes(cpu) ? "reserved" : "free");

  function deviceRows(isHere, label) {
    const devices = [...layout.devices.entries()].filter(([, [, numa]]) => isHere(numa));
    return [...new Set(devices.map(([, [resource]]) => resource))].flatMap((resource) => {
      const boxes = devices.filter(([, device]) => device[0] === resource).map(([i, [, , healthy]]) =>
        make("span", "core device", deviceSlot(i, node.device_ids[i] ?? resource, healthy ? "free" : "unhealthy")));
      return slotRow(label(resource), boxes);
    });
  }

  const boxes = layout.zones.map((zone, i) => {
    const label = (resource) => (node.zones?.[resource] ? `${resource}: ${roomText(resource, node.zones[resource][i])}` : resource);
    const undrawn = resources.filter((name) => name !== "cpu" && node.zones?.[name] && (isBytes(name) || label(name).endsWith(": none")));
    return make(
      "div", "zone",
      make("h3", "", `NUMA ${zone.id}`),
      ...slotRow(label("cpu"), zone.cores.map((core) => make("span", "core", ...core.map(thread)))),
      ...deviceRows((numa) => numa.length === 1 && numa[0] === zone.id, label),
      ...undrawn.map((name) => make("p", "quiet", label(name))),
    );
  });
  const loose = deviceRows((numa) => numa.length !== 1, (resource) => resource);
  if (loose.length) boxes.push(make("div", "zone", make("h3", "", "On several NUMA nodes, or none"), ...loose));
  return make("div", "zones", ...boxes);
}

function slotLegend(node, zones) {
  const marks = [...zones.querySelectorAll(".slot")].map((element) => element.textContent).join("");
  const used = Object.values(SLOTS).filter(([, text]) => marks.includes(text));
  const keys = [["c0", "1", "a pod's"], ...used].map((mark) => key(slot(mark, ""), mark[2]));
  return make("p", "legend", ...keys, node.cpu_ids && key("", "A column is one core"));
}

function heldLines(node, cpus, positions = []) {
  const { devices } = layouts[node.layout];
  const kinds = [...new Set(positions.map((i) => devices[i][0]))].map((kind) => {
    const own = positions.filter((i) => devices[i][0] === kind);
    if (!node.device_ids.length) return `${own.length} × ${kind}`;
    return `${kind} ${own.map((i) => `${node.device_ids[i]}${devices[i][2] ? "" : " (unhealthy)"}`).join(", ")}`;
  });
  return [cpus && (node.cpu_ids ? `CPU ${cpus}` : plural(idsOf(cpus).length, "CPU")), ...kinds].filter(Boolean);
}

function holderTable(node, isSought) {
  const rows = node.holders.map((holder, number) => {
    const faults = (holder.clashes ?? []).map(([cpus, devices, other]) => `Shares ${heldLines(node, cpus, devices).join(" and ")} with ${other}`);
    if (holder.leaked && holder.name) faults.push("Leaked: this pod is gone");
    const lines = [...heldLines(node, holder.cpus, holder.devices), holder.memory].filter(Boolean);
    const ids = (holder.devices ?? []).map((i) => node.device_ids[i]);
    const row = make(
      "tr", [holder.name, ...ids].some(isSought) ? "sought" : "",
      make("td", "", slot(markOf(holder, number), holderName(holder), [number])),
      make("td", "", holderName(holder), holder.inferred && make("span", "quiet", " (inferred)")),
      make("td", "", ...lines.map((line) => make("p", "", line)), ...faults.map((line) => make("p", "fault", `⚑ ${line}`))),
    );
    row.dataset.holders = number;
    return row;
  });
  const titles = ["Mark", "Holder", "Holds"].map((title) => make("th", "", title));
  return make("table", "", make("thead", "", make("tr", "", ...titles)), make("tbody", "", ...rows));
}

function podList(title, pods, isSought) {
  if (!pods.length) return null;
  const items = pods.map(([name, remark]) => make("li", isSought(name) ? "sought" : "", name, remark && `: ${remark}`));
  const list = make("details", "", make("summary", "", `${title}: ${count(pods.length)}`), make("ul", "", ...items));
  list.open = pods.some(([name]) => isSought(name));
  return list;
}

function caveats(node) {
  const isDrawn = node.layout !== undefined;
  const hasDevices = isDrawn && layouts[node.layout].devices.length > 0;
  const unhealthy = resources.filter((name) => node.totals[name]?.[2]).map((name) => `${node.totals[name][2]} × ${name}`);
  const ids = node.device_ids.filter((_, i) => !layouts[node.layout].devices[i][2]);
  return [
    node.closed && `Closed to new pods: ${node.closed}.`,
    node.taints.length && `Only pods that tolerate ${node.taints.join(" and ")} can come here.`,
    unhealthy.length && `Unhealthy: ${unhealthy.join(", ")}${ids.length ? ` (${ids.join(", ")})` : ""}.`,
    node.unknown && `This node is unknown: ${node.unknown}. Remedy: ${node.remedy}.`,
    isDrawn && !node.cpu_ids && `Its ${node.report} has only counts. The boxes show how many are held, not which.`,
    node.cpu_ids && !node.device_ids.length && hasDevices && `Its ${node.report} has only counts of devices.`,
    node.holders.some((holder) => holder.inferred) && "Inferred holders are worked out from the bound pods; the report does not name them.",
    node.uncertain && "The kubelet may be in one of several states. This is one.",
    ...node.doubts.map((text) => `In doubt: ${text}.`),
    ...node.assumed.map((text) => `Assumed: ${text}.`),
  ].filter(Boolean);
}

function findingBox({ rule, severity, zone, pods, expected, seen, remedy }) {
  const about = [zone !== null && `NUMA ${zone}`, ...pods].filter(Boolean).join(", ");
  return make(
    "div", `notice ${severity}`,
    make("p", "", make("b", "", `⚑ ${rule}`), ` (${severity})`, about && `: ${about}`),
    make("p", "", `Expected: ${expected}. Seen: ${seen}.`),
    make("p", "", `Remedy: ${remedy}.`),
  );
}

function drawNode(node, words) {
  if (!node) return byId("node").replaceChildren(make("p", "quiet", "No node matches."));
  const isSought = (name) => Boolean(name) && words.some((word) => name.toLowerCase().includes(word));
  const totals = resources.filter((name) => node.totals[name]?.[1]).map((name) => {
    const [requested, size] = node.totals[name];
    return make("span", "word", `${name} ${amount(name, requested)} of ${amount(name, size)}`);
  });
  const running = node.others.length + node.holders.filter((holder) => holder.name && !holder.leaked).length;
  const facts = [node.report, layouts[node.layout]?.settings, plural(running, "pod")];
  const zones = node.layout !== undefined && zoneBoxes(node);
  const bare = (names) => names.map((name) => [name]);
  const body = make(
    "div", "",
    make("p", "quiet", facts.filter(Boolean).join(" · ")),
    make("p", "quiet", "Requested: ", ...totals.flatMap((total, i) => (i ? [", ", total] : [total]))),
    ...caveats(node).map((text) => make("p", "notice", text)),
    // The caveats have said why a node is unknown.
    ...node.findings.map((i) => findings[i]).filter((one) => one.rule !== "UnknownNode").map(findingBox),
    zones,
    zones && slotLegend(node, zones),
    zones && (node.holders.length ? holderTable(node, isSought) : make("p", "quiet", "No pod holds anything for itself.")),
    claimedSection(node, isSought),
    podList(zones ? "Pods with nothing pinned" : "Pods", bare(node.others), isSought),
    podList("Pods that the kubelet failed", node.failed, isSought),
    podList("Waiting pods that would come here, not drawn", bare(node.planned), isSought),
  );
  keepWordsWhole(body);
  byId("node").replaceChildren(make("h2", "", ...node.name.split(/(?<=\.)/).map((part) => make("span", "word", part))), body);
}

function highlight(event) {
  const numbersOf = (element) => element?.dataset.holders.split(" ") ?? [];
  const lit = event.type === "mouseover" ? numbersOf(event.target.closest("[data-holders]")) : [];
  for (const element of byId("node").querySelectorAll(".slot[data-holders]")) {
    element.classList.toggle("dim", lit.length > 0 && !numbersOf(element).some((number) => lit.includes(number)));
  }
}

byId("node").addEventListener("mouseover", highlight);
byId("node").addEventListener("mouseleave", highlight);

