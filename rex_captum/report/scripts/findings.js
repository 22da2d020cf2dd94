// Each shortcut with its evidence, its carriers and the next step, and all that was checked.

const CARRIERS_SHOWN = 16;
const CHECKS_SHOWN = 12;

const twinOf = (one, among) => among.find((other) => one.kind === other.kind && isSameClass(one, other));

function table(heading, rows) {
  const row = (cells, tag) => make("tr", {}, cells.map((cell) => (cell.tagName === "TD" ? cell : make(tag, {}, cell))));
  return make("div", { class: "table" }, make("table", {}, row(heading, "th"), rows.map((cells) => row(cells, "td"))));
}

function evidence({ words, label, flips, control, interval, trials, reliance }) {
  if (flips === null) return [];
  const share = (each) => `${percent(each)}${trials ? ` (${Math.round(each * trials)} of ${trials})` : ""}`;
  return [
    table(["Images of other classes", `Then called ${label}`], [
      [`With ${words.noun}`, share(flips)],
      [`With the control: ${words.control.toLowerCase().replace(/,$/, "")}`, share(control)],
    ]),
    make("p", { class: "note" },
      "The control is a change of the same size that lacks the cue, so the gap between the rows is the cue's own doing. ",
      interval && `With 95% confidence that gap is ${Math.round(100 * interval[0])} to ${Math.round(100 * interval[1])} points. `,
      "A carrier is an image that has the cue. ",
      reliance !== null && `Of the carriers that are called ${label}, ${percent(reliance)} lose that class without it.`),
  ];
}

function carriersOf(each, snapshot) {
  const explained = groupBy(snapshot.sets, "name");
  const carriers = each.carriers.toSorted((a, b) => natural(a.name, b.name));
  const item = ({ name, picture }) => link(
    explained.has(name) ? toImage(explained.get(name)[0]) : toImage({ snapshot, image: CARRIER + name }),
    { class: "card" },
    picture !== null && make("img", { src: report.pictures[picture], alt: "", loading: "lazy" }), name);
  // No spreadsheet may run a name as a formula.
  const cell = (text) => `"${text.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const csv = ["file,kind,gives", ...carriers.map(({ name }) => [name, each.kind, each.label].map(cell).join())];
  const href = URL.createObjectURL(new Blob([`\ufeff${csv.join("\r\n")}\r\n`], { type: "text/csv" }));
  return make("details", { class: "carriers" }, make("summary", {}, `Its ${plural(carriers.length + each.unknown, "carrier")}`),
    make("p", {}, make("a", { href, download: "carriers.csv" }, "Download their names"), ". The search field finds them too.",
      each.unknown > 0 && ` The files of ${each.unknown} cannot be told.`),
    folded(carriers.map(item), CARRIERS_SHOWN, "cards"));
}

function nextSteps({ words, verdict, file: [name, number] }) {
  const list = verdict === "confirmed" ? "" : ".to_review";
  const code = `from rex_captum import Findings

finding = Findings.load(${JSON.stringify(name)})${list}[${number}]  # in this run's folder
train_set = finding.remedy(train_set)  # then train as before
print(finding.test(new_model, val_set).verdict)  # "cleared" if it worked`;
  return [
    make("h3", {}, "What to do next"),
    make("p", {}, "Decide from the pictures whether the model should use this. If not: ", words.advice, " Or let rex-captum do it:"),
    make("pre", { tabindex: 0 }, code),
  ];
}

function firstSeen(each, { run }) {
  const first = run.snapshots.find((snapshot) => twinOf(each, snapshot.shortcuts));
  return first && run.snapshots.length > 1 && make("p", { class: "note" }, "It first appeared at ", link(first.address, {}, first.title), ".");
}

function finding(each, snapshot) {
  const strip = ({ title, pictures, captions }) => make("div", { style: `--count: ${pictures.length}` },
    make("h3", {}, title),
    make("div", { class: "tiles" }, pictures.map((picture, at) => make("figure", {},
      make("img", { src: report.pictures[picture], alt: captions[at] }), make("figcaption", {}, captions[at])))));
  const isForReview = each.verdict !== "confirmed";
  return make("div", { class: isForReview ? "finding review" : "finding" },
    isForReview && make("h3", {}, "To review: a shortcut, or the class's real evidence?"),
    make("p", {}, each.sentence), firstSeen(each, snapshot), evidence(each),
    make("div", { class: "strips" }, each.strips.map(strip)), carriersOf(each, snapshot), nextSteps(each));
}

function earlierFindings(snapshot) {
  const known = [...snapshot.shortcuts];
  return snapshot.run.snapshots.slice(0, snapshot.address.epoch).flatMap((earlier) => earlier.shortcuts.map((each) =>
    !twinOf(each, known) && known.push(each) && make("div", { class: "finding earlier" },
      make("p", {}, `Earlier in this training. ${each.sentence}`), firstSeen(each, snapshot),
      make("p", {}, isCleared(each, snapshot) ? "It is cleared now." : "It has not been cleared since."))));
}

const isCleared = (each, snapshot) => twinOf(each, snapshot.checks)?.verdict === "cleared";

function checksOf({ checks }) {
  const kinds = [...groupBy(checks, "kind").keys()];
  const doubts = (some) => some.filter((each) => !["cleared", "no_suspect"].includes(each.verdict)).length;
  const cell = (each) => make("td", { class: each?.verdict ?? "", title: each?.reason ?? "" }, each?.verdict.replace("_", " ") ?? "",
    each?.flips != null && make("span", { class: "note" }, ` ${percent(each.flips)} / ${percent(each.control)}`));
  const rows = [...groupBy(checks, "target").values()].sort((a, b) => doubts(b) - doubts(a))
    .map((some) => [some[0].label, ...kinds.map((kind) => cell(some.find((each) => each.kind === kind)))]);
  return checks.length > 0 && make("details", { id: "checks", ...(rows.length <= CHECKS_SHOWN && { open: "" }) },
    make("summary", {}, "Every check"), table(["Class", ...kinds], rows),
    make("p", { class: "note" }, "Confirmed: the model leans on it. Cleared: it was tried on the model, and does little. ",
      "Inconclusive: it was tried, and the result is too near to tell, or needs a person. ",
      "No suspect: nothing of the kind was seen in the images, so the model was not tried. ",
      "Untested: it could not be looked for. The figures are the shares of images that the cue and its control turn."));
}

function showVerdict(snapshot) {
  const unchecked = "These sets were not searched for shortcuts. For a classifier of images, " +
    "rex-captum audit and the callback do that.";
  show("verdict", snapshot.doubt && make("p", { class: "wrong" }, snapshot.doubt),
    [...snapshot.shortcuts, ...snapshot.toReview].map((each) => finding(each, snapshot)), earlierFindings(snapshot),
    make("p", {}, snapshot.checked ?? unchecked),
    snapshot.notes.map((note) => make("p", { class: "note" }, note)), checksOf(snapshot));
}
