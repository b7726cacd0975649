"use strict";
// Names from the cluster only ever become text nodes and attribute values.
const byId = (id) => document.getElementById(id);
const { resources, layouts, findings, nodes } = JSON.parse(byId("data").textContent);
const LISTS = ["others", "failed", "planned", "findings", "taints", "device_ids", "assumed", "doubts", "holders", "dra"];
const collator = new Intl.Collator("en", { numeric: true });
nodes.sort((a, b) => collator.compare(a.name, b.name));
for (const node of nodes) for (const name of LISTS) node[name] ??= [];
const nodeNamed = new Map(nodes.map((node) => [node.name, node]));

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function button(text, action) {
  const element = make("button", "link", text);
  element.type = "button";
  element.addEventListener("click", action);
  return element;
}

const key = (mark, text) => make("span", "", mark, text);
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const isBytes = (resource) => /memory$|^hugepages-/.test(resource);

function amount(resource, n) {
  if (resource === "cpu") return count(n / 1000);
  if (!isBytes(resource) || !n) return count(n);
  return n >= 2 ** 30 ? `${count(n / 2 ** 30)}Gi` : `${count(n / 2 ** 20)}Mi`;
}

function roomText(resource, [free, size, unhealthy]) {
  if (!size) return unhealthy ? `all ${unhealthy} unhealthy` : "none";
  const text = `${amount(resource, free)} of ${amount(resource, size + unhealthy)} free`;
  return unhealthy ? `${text}, ${unhealthy} unhealthy` : text;
}

// A browser breaks lines after any hyphen, which splits names and CPU ranges. Each such word
// becomes a box that moves to the next line whole. Only a long list of ids breaks, at its commas.
function keepWordsWhole(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts) {
    if (!/-|,\d/.test(text.data) || text.parentElement.closest("pre, textarea, button, .word")) continue;
    const words = text.data.split(/(\S*(?:-|,\d)\S*)/).flatMap((word, i) => {
      if (i % 2 === 0) return [word];
      const isLongList = word.length > 24 && /\d,\d/.test(word);
      return (isLongList ? word.match(/[^,]+,?|,/g) : [word]).map((part) => make("span", "word", part));
    });
    text.replaceWith(...words);
  }
}

// Searching

const wordsOf = (search) => search.toLowerCase().split(/\s+/).filter(Boolean);
const matches = (text, words) => words.every((word) => text.includes(word));
// A name is given exactly with or without its namespace or domain.
const isNamed = (name, word) => name === word || name.endsWith(`/${word}`) || name.startsWith(`${word}.`);

