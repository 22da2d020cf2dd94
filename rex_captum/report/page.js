"use strict";
const report = JSON.parse(document.getElementById("data").textContent);
const PAGE = 40;
const LEANS = 0.25;
const REASONS = {
  explained: "",
  explained_despite_blank: "A blank image gets this class too. These regions add confidence to it.",
  not_predicted: "The model does not predict this class.",
  blank_suffices: "A blank image gets this class as surely, so nothing can be told.",
  not_found: "No region had the margin or the contrast asked for.",
  out_of_passes: "The search stopped at its budget of passes.",
};
const KEYS = {
  count: (image) => image.areas.length,
  area: (image) => image.areas[0] ?? 2,
  confidence: (image) => image.confidence,
  name: (image) => image.name,
};
const COUNTS = { any: () => true, few: (n) => n < 2, several: (n) => n > 1 };

const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const currentRun = () => report.runs[byId("epoch").value];

// Strings become text nodes, so no name is ever read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function card(image) {
  const [width, height] = image.size;
  const seen = image.areas.map(
    (area, i) => `p = ${image.confidences[i].toPrecision(2)}, area ${percent(area)}`,
  );
  const tiles = ["outlines", "responsibility", ...seen].map((caption, place) => {
    const picture = make("img", { src: image.strip, width, height, alt: caption });
    picture.style.objectPosition = `${-place * width}px 0`;
    return make("figure", {}, picture, make("figcaption", {}, caption));
  });
  const truth = image.mistaken ? ` but is ${image.mistaken}` : "";
  const facts = `${image.label} (${percent(image.confidence)})${truth}, ${plural(seen.length, "explanation")}.`;
  return make("article", {},
    make("h3", {}, image.name),
    make("p", {}, `${facts} ${REASONS[image.status]}`),
    make("div", { className: "tiles" }, ...tiles));
}

let listed = [];

function showMore() {
  const list = byId("images");
  list.append(...listed.slice(list.children.length, list.children.length + PAGE).map(card));
  byId("more").hidden = list.children.length === listed.length;
}

function showImages() {
  const [label, key] = [byId("class").value, KEYS[byId("sort").value]];
  const [fits, sign] = [COUNTS[byId("count").value], byId("descending").checked ? -1 : 1];
  listed = currentRun().images
    .filter((image) => (!label || image.label === label) && fits(image.areas.length))
    .sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
  byId("shown").textContent = `${listed.length} of ${plural(currentRun().images.length, "image")}`;
  byId("images").replaceChildren();
  showMore();
}

function filterBy(label, count) {
  [byId("class").value, byId("count").value] = [label, count];
  showImages();
  byId("controls").scrollIntoView();
}

function showCounts(images) {
  const counts = images.map(KEYS.count);
  const tally = Array(Math.max(10, ...counts) + 1).fill(0);
  counts.forEach((count) => tally[count]++);
  byId("counts").replaceChildren(...tally.map((total, count) => {
    const bar = make("div", { className: "bar" });
    bar.style.height = `${(110 * total) / Math.max(...tally)}px`;
    return make("div", {}, total ? String(total) : "", bar, make("b", {}, String(count)));
  }));
  const mean = counts.reduce((a, b) => a + b) / counts.length;
  byId("mean").textContent = `${mean.toFixed(1)} on average over ${plural(counts.length, "image")}.`;
}

function showHotspots(classes) {
  const shown = classes.filter((each, place) => place < 3 || each.hotspot > LEANS);
  const buttons = shown.map((each) => make("button",
    { className: each.hotspot > LEANS ? "leans" : "", onclick: () => filterBy(each.label, "any") },
    make("img", { src: each.map, alt: "" }),
    each.label,
    make("div", {}, `${percent(each.hotspot)}, n = ${each.images}`)));
  byId("hotspots").replaceChildren(...(buttons.length ? buttons : ["No class has enough images to tell."]));
}

function showFragile(images) {
  const few = images.filter((image) => COUNTS.few(image.areas.length));
  few.sort((a, b) => KEYS.count(a) - KEYS.count(b));
  const lines = few.slice(0, 5).map(
    (image) => make("p", {}, `${image.name}: ${image.label}, ${image.areas.length ? "one" : "none"}`),
  );
  byId("fragile").replaceChildren(...(few.length ? lines : ["Every image has several."]));
  Object.assign(byId("show-fragile"), { hidden: !few.length, textContent: `Show all ${few.length}` });
}

function showShortcuts({ checked, shortcuts = [] }) {
  byId("verdict").hidden = !checked;
  byId("checked").textContent = checked ?? "";
  byId("shortcuts").replaceChildren(...shortcuts.flatMap((each) => [
    make("img", { src: each.picture, alt: each.sentence }),
    make("details", {},
      make("summary", {}, `Its ${plural(each.carriers.length, "carrier")}`),
      make("ul", {}, ...each.carriers.map((name) => make("li", {}, name)))),
  ]));
}

function showRun() {
  const run = currentRun();
  byId("run").textContent = run.title;
  showShortcuts(run);
  showCounts(run.images);
  showHotspots(run.classes);
  showFragile(run.images);
  showImages();
}

const problems = [...report.failed, ...report.unread];
byId("problems").hidden = !problems.length;
byId("problems").firstChild.textContent = `${plural(problems.length, "file")} could not be used`;
byId("problems").lastChild.append(...problems.map((problem) => make("li", {}, problem)));

const labels = new Set(report.runs.flatMap((run) => run.images.map((image) => image.label)));
byId("class").append(make("option", { value: "" }, "all"),
  ...[...labels].sort().map((label) => make("option", { value: label }, label)));
document.title = byId("title").textContent = `REX report: ${report.title}`;
byId("epochs").hidden = report.runs.length < 2;
byId("epoch").value = byId("epoch").max = report.runs.length - 1;
byId("epoch").oninput = showRun;
byId("controls").onchange = showImages;
byId("show-fragile").onclick = () => filterBy("", "few");
byId("more").onclick = showMore;
if (report.runs.length) showRun();
