// The chosen node's DRA devices

const numaText = (numa) => (numa === null ? "NUMA node unknown" : `NUMA ${numa}`);

function claimedFaults({ twice, far = [] }) {
  return [twice && "Held by several claims", ...far.map(([pod, numa]) => `Far from the CPUs of ${pod}, on NUMA ${numa}`)].filter(Boolean);
}

function claimedLines({ holders = [] }) {
  return holders.map(({ claim, pods, shared }) => `${pods.join(", ") || "No pod"} by claim ${claim}${shared ? " (shared)" : ""}`);
}

function claimedSlot(device) {
  const [style, mark] = device.twice ? ["clash", "!! "] : device.far ? ["far", "⚑ "] : [device.holders ? "nobody" : "", ""];
  const about = [...claimedLines(device), ...claimedFaults(device)].join(". ") || "free";
  return make("span", "core claimed", slot([style, mark + device.name], `${device.name}: ${about}`));
}

function claimedBoxes(devices) {
  const places = [...new Set(devices.map((one) => one.numa))].sort((a, b) => (a ?? Infinity) - (b ?? Infinity));
  return make("div", "zones", ...places.map((numa) => {
    const here = devices.filter((one) => one.numa === numa);
    const rows = [...new Set(here.map((one) => one.driver))].flatMap((driver) => {
      const own = here.filter((one) => one.driver === driver);
      return slotRow(`${driver}: ${own.filter((one) => !one.holders).length} of ${own.length} unclaimed`, own.map(claimedSlot));
    });
    return make("div", "zone", make("h3", "", numaText(numa)), ...rows);
  }));
}

function claimedSection({ dra }, isSought) {
  if (!dra.length) return null;
  const rows = dra.filter((one) => one.holders).map((device) => make(
    "tr", device.holders.flatMap((one) => [one.claim, ...one.pods]).some(isSought) ? "sought" : "",
    make("td", "", String(device.numa ?? "?")),
    make("td", "", `${device.driver} ${device.name}`),
    make("td", "", ...claimedLines(device).map((line) => make("p", "", line)), ...claimedFaults(device).map((line) => make("p", "fault", `⚑ ${line}`))),
  ));
  const titles = ["NUMA", "Device", "Holder"].map((title) => make("th", "", title));
  const table = rows.length && make("table", "", make("thead", "", make("tr", "", ...titles)), make("tbody", "", ...rows));
  return make("div", "dra", make("h3", "", "DRA devices"), claimedBoxes(dra), table);
}

