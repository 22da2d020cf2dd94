// The classes, and what made them.

const CROPS = 12;
const CLASSES_SHOWN = 10;

function classFacts({ accuracy, luck }, sets) {
  const share = (name, [some, of]) => (of ? `${name} ${percent(some / of)} (${some} of ${of})` : `${name} not measured`);
  const areas = sets.flatMap((set) => set.explanations.map((each) => each.area)).sort((a, b) => a - b);
  const capped = sets.filter((set) => set.isCapped).length;
  const middle = (areas[(areas.length - 1) >> 1] + areas[areas.length >> 1]) / 2;
  const count = `count ${(areas.length / sets.length).toFixed(1)}${capped ? ` (${capped} at the limit)` : ""}`;
  return [
    [accuracy[1] && share("accuracy", accuracy)],
    sets.length ? [count, areas.length && `area ${percent(middle)}`] : [],
    sets.length ? [share("luck", luck)] : [],
  ].map((facts) => make("p", {}, facts.filter(Boolean).join(", ")));
}

const cropLink = ({ set, each }) =>
  link(toImage(set), { title: set.name, "aria-label": set.name, tabindex: -1 }, frame(() => crop(set, each)));

// Every image's smallest explanation comes before any image's second.
function smallestCrops(sets) {
  const members = sets
    .flatMap((set) => set.explanations.map((each, rank) => ({ set, each, rank })))
    .sort((a, b) => a.rank - b.rank);
  return make("div", { class: "crops" }, members.slice(0, CROPS).map(cropLink));
}

function conceptRows({ restsOn, concepts }, sets) {
  const byNumber = new Map(sets.map((set) => [set.number, set]));
  const rows = concepts.map(({ title, members }) => {
    const links = members
      .map(([number, rank]) => ({ set: byNumber.get(number), each: byNumber.get(number)?.explanations[rank] }))
      .filter(({ each }) => each).map(cropLink);
    return make("div", { class: "concept" }, make("p", {}, title), folded(links, CROPS, "crops"));
  });
  return make("div", {}, make("p", { class: "rests" }, restsOn), rows.length ? rows : smallestCrops(sets));
}

function classRow(row, sets, snapshot) {
  const leans = row.leans && make("p", { class: "leans wrong" },
    make("img", { src: report.pictures[row.leans.map], class: "coarse", alt: "" }),
    `Leans on one place: ${percent(row.leans.share)} lies in one of 64`);
  const view = toList(snapshot, { class: row.label, show: sets.length ? "" : "mistakes" });
  return make("div", { class: "class" },
    make("div", {},
      make("h3", {}, link(view, {}, row.label), make("span", { class: "note" }, ` ${plural(groupBy(sets, "image").size, "image")}`)),
      classFacts(row, sets), leans),
    row.concepts ? conceptRows(row, sets) : smallestCrops(sets));
}

function showClasses(snapshot) {
  const byLabel = groupBy(snapshot.sets, "label");
  const setsOf = (row) => byLabel.get(row.label) ?? [];
  const isSuspect = (row) => Boolean(row.leans) || snapshot.shortcuts.some((each) => each.label === row.label);
  const rows = snapshot.classes.toSorted((a, b) =>
    isSuspect(b) - isSuspect(a) || setsOf(b).length - setsOf(a).length || natural(a.label, b.label));
  const notes = snapshot.conceptNotes.map((note) => make("p", { class: "note" }, note));
  show("classes", folded(rows.map((row) => classRow(row, setsOf(row), snapshot)), CLASSES_SHOWN), notes);
}

function showMade(snapshot) {
  show("made", Object.entries(snapshot.made).flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
}
