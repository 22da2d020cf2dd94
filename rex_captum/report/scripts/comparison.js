// What changed from one run to another, on the images that both have.

const PAIRS_SHOWN = 6;
// Two seeds of the search share only a third of their area, so only evidence that has left counts:
// each side's explanations must lie apart, and fail on the other model or lie where its map is cold.
const SHARED_BELOW = 0.2;
const WARM_BELOW = 0.5;

const cellsOf = (sets, key) => sets.reduce((cells, set) => cells | BigInt(`0x${set[key]}`), 0n);
const countCells = (cells) => cells.toString(2).replaceAll("0", "").length;

const haveSameWeights = (one, other) => Boolean(one.weights) && one.weights === other.weights;

function hasMoved(before, after) {
  const [old, now] = [before[0].snapshot, after[0].snapshot];
  if (haveSameWeights(old, now)) return false;
  // A training has tested each epoch's masks on the next one's model.
  const tested = old === now.run.snapshots[now.address.epoch - 1] && now.retained[after[0].id];
  const [one, other] = [cellsOf(before, "cells"), cellsOf(after, "cells")];
  const isCold = (cells, sets) => countCells(cells & cellsOf(sets, "warm")) < WARM_BELOW * countCells(cells);
  return (tested ? tested[0] === 0 : isCold(one, after) && isCold(other, before))
    && countCells(one & other) < SHARED_BELOW * Math.min(countCells(one), countCells(other));
}

const nameOf = (snapshot, beside) => (snapshot.run === beside.run ? snapshot.title : snapshot.run.name);

function pairOf([before, after]) {
  // Of a detector's boxes, show one that differs.
  const side = (sets, others) => {
    const set = sets.find((each) => !others.some((other) => isSameClass(each, other))) ?? sets[0];
    return card(set, `${nameOf(set.snapshot, others[0].snapshot)}: ${set.file}`);
  };
  return make("div", {}, side(before, after), side(after, before));
}

function shortcutChanges(before, after) {
  const unchecked = [before, after].filter((each) => !each.checked).map((each) => nameOf(each, each === before ? after : before));
  if (unchecked.length) return [`Shortcuts cannot be compared, since ${unchecked.join(" and ")} had no search for them, or its findings are missing.`];
  const lines = [
    ...after.shortcuts.filter((each) => !twinOf(each, before.shortcuts)).map((each) => `A shortcut came. ${each.sentence}`),
    ...before.shortcuts.map((each) => {
      const now = twinOf(each, after.shortcuts);
      if (now) return `A shortcut stayed. ${now.sentence} Before, it turned ${percent(each.flips)}.`;
      return `${isCleared(each, after) && !haveSameWeights(before, after) ? "A shortcut went." : "A shortcut was not tested again."} ${each.sentence}`;
    }),
  ];
  return lines.length ? lines : ["No shortcut was found in either."];
}

function showComparison({ snapshot, from: before, choices }) {
  byId("comparison").hidden = !before;
  if (!before) return;
  // One training leads with its findings, and two runs with what differs.
  byId("verdict").parentNode[before.run === snapshot.run ? "after" : "before"](byId("comparison"));
  control("from").replaceChildren(...choices.map((each) =>
    new Option(nameOf(each, snapshot), keyOf(each, snapshot), false, each === before)));
  byId("to").textContent = nameOf(snapshot, before);

  const pairs = [...snapshot.images].filter(([image]) => before.images.has(image))
    .map(([image, sets]) => [before.images.get(image), sets])
    .sort((a, b) => natural(a[1][0].file, b[1][0].file));
  const relabelled = pairs.filter((pair) => !isSameAnswer(...pair));
  const moved = pairs.filter((pair) => isSameAnswer(...pair) && hasMoved(...pair));
  const unmatched = before.images.size + snapshot.images.size - 2 * pairs.length;
  const mistakes = [0, 1].map((side) => (pairs.some((pair) => pair[side][0].truth)
    ? pairs.filter((pair) => pair[side][0].isMistake).length : "unknown"));
  const part = (title, some) => [
    make("h3", {}, `${title} ${some.length} of ${plural(pairs.length, "image")}`),
    folded(some.map(pairOf), PAIRS_SHOWN, "pairs"),
  ];
  show("changes",
    shortcutChanges(before, snapshot).map((line) => make("p", {}, line)),
    mistakes.some((count) => count > 0) && make("p", {}, `Mistakes on these images: ${mistakes[0]} before, and ${mistakes[1]} now.`),
    pairs.length
      ? [...part("The label changed on", relabelled), ...part("The label stayed and its evidence moved on", moved)]
      : make("p", {}, "They have no image in common."),
    make("p", { class: "note" },
      before.title && before.run !== snapshot.run && `${before.run.name} is taken at ${before.title}. `,
      haveSameWeights(before, snapshot) && "The weights are the same, so explanations differ only by the search. ",
      `Images are matched by content. ${unmatched} ${unmatched === 1 ? "is" : "are"} in only one of the two.`));
}
