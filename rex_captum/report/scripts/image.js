// One image, large: its explanations, both sides of a mistake, and its way through every run.

const REASONS = {
  explained_despite_blank: "A blank image gets this answer too. These regions add confidence to it.",
  not_predicted: "The model does not give this answer.",
  blank_suffices: "A blank image gets this answer as surely, so nothing can be told.",
  not_found: "No region that was tried is enough.",
  out_of_passes: "The search stopped at its budget of passes.",
};

const tile = (picture, ...caption) => make("figure", {}, picture, make("figcaption", {}, ...caption));
const tiles = (set, size, ...figures) => make("div", { class: `tiles ${isWide(set) ? "wide" : size}` }, ...figures);

function remarks(set) {
  const capped = set.isCapped && "The count has reached max_explanations, so there may be more.";
  return make("p", {}, [REASONS[set.status], capped].filter(Boolean).join(" "));
}

function eachAlone(set) {
  return set.explanations.map((each, number) => tile(alone(set, each, number),
    `Gives ${each.score}, area ${percent(each.area)}`,
    each.outside !== null && `, ${percent(each.outside)} of it outside the dashes`));
}

function bothSides(set) {
  if (!set.sides.length) return [make("p", { class: "note" }, "What speaks for each label was not saved with this set.")];
  const labels = [set.label, set.truth];
  return set.sides.flatMap((side, at) => [
    make("h3", {}, `What speaks for ${labels[at]} over ${labels[1 - at]}`),
    remarks(side),
    side.explanations.length > 0 && tiles(side, "", tile(outlined(side), countOf(side)), eachAlone(side)),
  ]);
}

function details(set) {
  const scale = [make("div", { class: "scale" }),
    make("div", { class: "ends" }, ["0", "Responsibility", "1"].map((text) => make("span", {}, text)))];
  return make("section", { tabindex: -1 },
    make("h2", {}, verdictOn(set)),
    remarks(set),
    tiles(set, "large",
      tile(canvas({ size: set.size }, "The image", layer(set, set.photo)), "As the model got it"),
      tile(outlined(set), countOf(set)),
      tile(canvas(set, "The map of responsibility", layer(set, set.map)), scale)),
    set.explanations.length > 0 && [make("h3", {}, "Each explanation by itself"), tiles(set, "", eachAlone(set))],
    set.isMistake && bothSides(set));
}

function timeline(run, image, current) {
  const snapshots = run.snapshots.filter((each) => each.images.has(image));
  const cards = snapshots.flatMap((snapshot, at) => snapshot.images.get(image).map((set) => {
    const element = card(set, snapshot.title || run.name);
    if (at && !isSameAnswer(snapshots[at - 1].images.get(image), snapshot.images.get(image))) {
      element.append(make("div", { class: "wrong" }, "The label changed"));
    }
    if (snapshot === current) element.setAttribute("aria-current", "true");
    return element;
  }));
  if (!cards.length) return [];
  const shape = isWide(snapshots[0].images.get(image)[0]) ? "cards wide" : "cards";
  return [report.runs.length > 1 && make("h3", {}, run.name), make("div", { class: shape }, cards)];
}

function showImage({ snapshot, image }) {
  const everywhere = report.runs.flatMap((run) => run.snapshots).filter((each) => each.images.has(image));
  const sets = snapshot.images.get(image) ?? [];
  const names = new Set((sets.length ? sets : everywhere[0]?.images.get(image) ?? []).map((set) => set.name));
  const isElsewhere = everywhere.some((each) => each !== snapshot);
  const carrier = image.startsWith(CARRIER) && snapshot.carriers.get(image.slice(CARRIER.length));
  if (carrier) names.add(carrier.name);
  const { back } = address();
  const [run, epoch] = back?.split(".") ?? [];
  show("image",
    make("a", { href: addressWith({ image: "", back: "", ...(back && { run, epoch }) }), class: "back" }, "← Back to the list"),
    make("h2", { id: "image-title", tabindex: -1 }, [...names].join(", ") || "This report has no such image."),
    sets[0]?.isCarrier && make("p", { class: "wrong" }, "It carries a shortcut."),
    carrier && make("section", {}, make("p", { class: "wrong" }, "It carries a shortcut, and was not explained."),
      make("p", {}, carrier.finding.sentence),
      carrier.picture !== null && make("img", { class: "carrier", src: report.pictures[carrier.picture], alt: carrier.name })),
    !sets.length && isElsewhere && make("p", {}, "It was not explained in this epoch or run."),
    sets.map(details),
    isElsewhere && make("section", { id: "timeline" }, make("h2", {}, "Through all epochs and runs"),
      report.runs.flatMap((run) => timeline(run, image, snapshot))));
}
