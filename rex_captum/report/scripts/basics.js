const report = JSON.parse(document.getElementById("data").textContent);

const CARRIER = "carrier:"; // before its name, the address of one that was not explained

const byId = (id) => document.getElementById(id);
const control = (name) => document.querySelector(`[name=${name}]:is(input, select)`);
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const natural = new Intl.Collator("en", { numeric: true, sensitivity: "base" }).compare;

// Strings become text nodes, so no name is ever read as markup.
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function make(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function makeSvg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function show(id, ...children) {
  byId(id).replaceChildren();
  filled(byId(id), {}, children);
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(item[key]) ?? groups.set(item[key], []).get(item[key])).push(item);
  return groups;
}

// The first few, and the rest behind a fold, where the browser's Find still reaches them.
function folded(items, count, className = "") {
  const part = (some) => make("div", { class: className }, some);
  const rest = items.length > count &&
    make("details", {}, make("summary", {}, `Show ${items.length - count} more`), part(items.slice(count)));
  return make("div", {}, part(items.slice(0, count)), rest);
}

// Two models may word a class differently, or only number it.
function isSameClass(one, other) {
  const word = (each) => each.label.split(",")[0].toLowerCase().replaceAll("_", " ");
  return one.isNamed && other.isNamed ? word(one) === word(other) : one.target === other.target;
}

function isSameAnswer(sets, others) {
  const count = (some, set) => some.filter((each) => isSameClass(each, set)).length;
  return sets.length === others.length && sets.every((set) => count(sets, set) === count(others, set));
}

report.runs.forEach((run, number) => run.snapshots.forEach((snapshot, epoch) => {
  Object.assign(snapshot, { run, address: { run: number, epoch }, images: groupBy(snapshot.sets, "image") });
  snapshot.carriers = new Map(snapshot.shortcuts.flatMap((finding) => finding.carriers.map((each) => [each.name, { ...each, finding }])));
  const fileOf = (name) => name.split(/[/\\]/).pop();
  const names = new Set([...snapshot.sets.map((set) => set.name), ...snapshot.carriers.keys()]);
  const byFile = groupBy([...names].map((name) => ({ file: fileOf(name) })), "file");
  for (const set of snapshot.sets) {
    const file = byFile.get(fileOf(set.name)).length > 1 ? set.name : fileOf(set.name);
    Object.assign(set, { snapshot, isCarrier: snapshot.carriers.has(set.name), file });
  }
}));
