// What changed from one run to another, on the images that both have.

const PAIRS_SHOWN = 6;
// Two seeds of the search share only a third of their area, so only evidence that has left counts.
const MOVED_BELOW = 0.2;

const cellsOf = (sets) => sets.reduce((cells, set) => cells | BigInt(`0x${set.cells}`), 0n);
const countCells = (cells) => cells.toString(2).replaceAll("0", "").length;

function hasMoved(before, after) {
  const [one, other] = [cellsOf(before), cellsOf(after)];
  return countCells(one & other) < MOVED_BELOW * Math.min(countCells(one), countCells(other));
}

function pairOf([before, after]) {
  // Of a detector's boxes, show one that differs.
  const side = (sets, others) => {
    const set = sets.find((each) => !others.some((other) => isSameClass(each, other))) ?? sets[0];
    return card(set, `${set.snapshot.run.name}: ${set.file}`);
  };
  return make("div", {}, side(before, after), side(after, before));
}

function shortcutChanges(before, after) {
  const unchecked = [before, after].filter((each) => !each.checked).map((each) => each.run.name);
  if (unchecked.length) return [`Shortcuts cannot be compared, since ${unchecked.join(" and ")} had no search for them, or its findings are missing.`];
  const twin = (one, among) => among.find((other) => one.kind === other.kind && isSameClass(one, other));
  const lines = [
    ...after.shortcuts.filter((each) => !twin(each, before.shortcuts)).map((each) => `A shortcut came. ${each.sentence}`),
    ...before.shortcuts.map((each) => {
      const now = twin(each, after.shortcuts);
      if (now) return `A shortcut stayed. ${now.sentence} Before, it turned ${percent(each.flips)}.`;
      return `${twin(each, after.cleared) ? "A shortcut went." : "A shortcut was not tested again."} ${each.sentence}`;
    }),
  ];
  return lines.length ? lines : ["No shortcut was found in either."];
}

function showComparison({ snapshot, from }) {
  byId("comparison").hidden = !from;
  if (!from) return;
  const before = from.snapshots.at(-1);
  const others = report.runs.filter((run) => run !== snapshot.run);
  control("from").replaceChildren(...others.map((run) =>
    new Option(run.name, report.runs.indexOf(run), false, run === from)));
  byId("to").textContent = snapshot.run.name;

  const pairs = [...snapshot.images].filter(([image]) => before.images.has(image))
    .map(([image, sets]) => [before.images.get(image), sets])
    .sort((a, b) => natural(a[1][0].file, b[1][0].file));
  const relabelled = pairs.filter((pair) => !isSameAnswer(...pair));
  const moved = pairs.filter((pair) => isSameAnswer(...pair) && hasMoved(...pair));
  const unmatched = before.images.size + snapshot.images.size - 2 * pairs.length;
  const mistakes = (side) => pairs.filter((pair) => pair[side][0].isMistake).length;
  const part = (title, some) => [
    make("h3", {}, `${title} ${some.length} of ${plural(pairs.length, "image")}`),
    folded(some.map(pairOf), PAIRS_SHOWN, "pairs"),
  ];
  show("changes",
    shortcutChanges(before, snapshot).map((line) => make("p", {}, line)),
    mistakes(0) + mistakes(1) > 0 && make("p", {}, `Mistakes on these images: ${mistakes(0)} before, and ${mistakes(1)} now.`),
    pairs.length
      ? [...part("The label changed on", relabelled), ...part("The label stayed and its evidence moved on", moved)]
      : make("p", {}, "They have no image in common."),
    make("p", { class: "note" },
      before.title && `${from.name} is taken at ${before.title}. `,
      `Images are matched by content. ${unmatched} ${unmatched === 1 ? "is" : "are"} in only one of the two.`));
}
