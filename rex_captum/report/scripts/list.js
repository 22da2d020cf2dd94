// The list of images, with its filters and search.

const FILTERS = {
  mistakes: (set) => set.isMistake,
  carriers: (set) => set.isCarrier,
  none: (set) => !set.explanations.length,
  one: (set) => set.explanations.length === 1,
  several: (set) => set.explanations.length > 1,
};
const SORT_KEYS = {
  count: (set) => set.explanations.length,
  area: (set) => set.explanations[0]?.area ?? 2,
  confidence: (set) => set.confidence,
};
const MOST_NAMED = 20;
// The browser lays out only the blocks near the screen. Each count of columns divides this.
const BLOCK = 120;

// A search covers every image, also those that only another epoch or run has.
function searchable(snapshot) {
  const images = new Map(snapshot.images);
  for (const other of report.runs.flatMap((run) => run.snapshots).reverse()) {
    for (const [image, sets] of other.images) if (!images.has(image)) images.set(image, sets);
  }
  return [...images.values()].flat();
}

function showList(view) {
  const { snapshot } = view;
  const plain = (text) => text.normalize().toLowerCase();
  const wanted = plain(view.search.trim());
  const all = wanted ? searchable(snapshot) : snapshot.sets;
  // A whole name singles its file out, though it may be part of others.
  const isWhole = [...all.map((set) => set.name), ...snapshot.carriers.keys()].some((name) => plain(name) === wanted);
  const isFound = (name) => (isWhole ? plain(name) === wanted : plain(name).includes(wanted));
  const isOfClass = (set) =>
    !view.class || set.label === view.class || (view.show === "mistakes" && set.truth === view.class);
  const [fits, key] = [FILTERS[view.show] ?? (() => true), SORT_KEYS[view.sort] ?? (() => 0)];
  const sets = all.filter((set) => isFound(set.name) && isOfClass(set) && fits(set))
    .sort((a, b) => key(a) - key(b) || natural(a.file, b.file) || natural(a.name, b.name));
  if (view.order === "falling") sets.reverse();

  const listed = new Set(all.map((set) => set.name));
  const carriers = [...snapshot.carriers.keys()]
    .filter((name) => (wanted || view.show === "carriers") && isFound(name) && !listed.has(name));
  const failed = report.problems.filter((each) => wanted && plain(each).includes(wanted));
  const leftOut = view.show === "mistakes" && snapshot.mistakes - snapshot.sets.filter((set) => set.isMistake).length;
  const noun = snapshot.sets.length > snapshot.images.size && snapshot.sets[0].place ? "target" : "image";
  byId("shown").textContent = `${sets.length.toLocaleString("en")} of ${plural(all.length, noun)}`;
  show("hint",
    !sets.length && ["No image fits. ", link(toList(snapshot), {}, "Show all"), ". "],
    leftOut > 0 && `The model made ${plural(leftOut, "more mistake")} on images that were not explained. `,
    carriers.length > 0 && "Not explained, but carrying a shortcut: ",
    carriers.slice(0, MOST_NAMED).flatMap((name, at) => [at > 0 && ", ", link(toImage({ snapshot, image: CARRIER + name }), { class: "found" }, name)]),
    carriers.length > MOST_NAMED && ` and ${carriers.length - MOST_NAMED} more`,
    failed.slice(0, MOST_NAMED).map((each) => make("span", { class: "failed wrong" }, `No result for ${each}`)));
  const marked = (set) => filled(card(set), {}, [set.snapshot !== snapshot &&
    make("div", { class: "note" }, `Only in ${nameOf(set.snapshot, snapshot)}`)]);
  byId("images").classList.toggle("wide", isWide(snapshot.sets[0]));
  const blocks = Array.from({ length: Math.ceil(sets.length / BLOCK) }, (_, at) =>
    make("div", { class: "cards" }, sets.slice(at * BLOCK, (at + 1) * BLOCK).map(marked)));
  show("images", blocks);
}
