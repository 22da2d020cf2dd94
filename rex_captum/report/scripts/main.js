// Draws the view that the address names, and turns clicks and controls into addresses.

const FILTER_NAMES = ["class", "show", "sort", "order", "search"];
let drawn = {};

function draw() {
  const view = currentView();
  const { snapshot } = view;
  const hasChanged = (...names) => names.some((name) => view[name] !== drawn[name]);
  control("run").value = snapshot.address.run;
  Object.assign(control("epoch"), { max: snapshot.run.snapshots.length - 1, value: snapshot.address.epoch });
  byId("epochs").hidden = snapshot.run.snapshots.length < 2;
  byId("snapshot").textContent = control("epoch").ariaValueText = snapshot.title;
  for (const name of FILTER_NAMES) control(name).value = view[name];
  [byId("overview").hidden, byId("image").hidden] = [Boolean(view.image), !view.image];
  showMade(snapshot);
  if (view.image) {
    showImage(view);
  } else {
    if (hasChanged("snapshot", "from")) showComparison(view);
    if (hasChanged("snapshot")) [showVerdict, showClasses].forEach((part) => part(snapshot));
    if (hasChanged("snapshot", ...FILTER_NAMES)) showList(view);
    drawn = view;
  }
  drawFrames();
  measureBars();
}

function go(hash, replaces = false) {
  history[replaces ? "replaceState" : "pushState"]("drawn", "", hash);
  draw();
}

function measureBars() {
  for (const id of ["bar", "filters"]) {
    const height = getComputedStyle(byId(id)).position === "sticky" ? byId(id).offsetHeight : 0;
    document.documentElement.style.setProperty(`--${id}`, `${height}px`);
  }
}

function reveal(element, block = "start") {
  element.scrollIntoView({ block });
  element.focus({ preventScroll: true });
}

const cardOf = (image) => byId("images").querySelector(`[data-image="${CSS.escape(image)}"]`);
let watched = "";

// The image that the reader is looking at stays where it is on the screen.
function keepingPlace(change) {
  const top = (element) => element.getBoundingClientRect().top;
  const distance = (card) => Math.abs(top(card) + card.offsetHeight / 2 - innerHeight / 2);
  const visible = [...byId("images").children]
    .filter((block) => top(block) < innerHeight && top(block) + block.offsetHeight > 0)
    .flatMap((block) => [...block.children]).filter((card) => distance(card) < innerHeight / 2);
  const card = visible.find((each) => each.dataset.image === watched)
    ?? visible.sort((a, b) => distance(a) - distance(b))[0];
  const [cardTop, listTop] = [card && top(card), top(byId("list"))];
  change();
  if (!card) return;
  const now = cardOf(watched = card.dataset.image);
  scrollBy(0, now ? top(now) - cardTop : top(byId("list")) - listTop);
}

let gesture = null; // a drag, or typing, which is one step in the history

function onInput({ target: { name, value } }) {
  const replaces = gesture === name && ["epoch", "search"].includes(name);
  gesture = name;
  if (FILTER_NAMES.includes(name)) {
    const cleared = name === "search" ? { image: "", back: "" } : {};
    go(addressWith({ ...cleared, [name]: value }), replaces);
    byId("list-title").scrollIntoView();
  } else {
    const cleared = name === "run" ? { epoch: "", from: "" } : {};
    keepingPlace(() => go(addressWith({ ...cleared, [name]: value }), replaces));
  }
}

function onClick(event) {
  const anchor = event.target.closest("a");
  if (!anchor || anchor.download || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const named = Object.fromEntries(new URLSearchParams(anchor.hash.slice(1)));
  const { image: left, from = "", sort = "", order = "" } = address();
  gesture = null;
  // An image keeps the list's filters, and its run and epoch, to go back to.
  const { run, epoch } = currentView().snapshot.address;
  const leaves = named.image && !left && (+named.run !== run || +named.epoch !== epoch);
  go(named.image ? addressWith({ ...named, ...(leaves && { back: `${run}.${epoch}` }) }) : addressWith(named, { from, sort, order }));
  if (named.image) {
    scrollTo(0, 0);
    byId("image-title").focus({ preventScroll: true });
    if (anchor.dataset.part > 0) reveal(byId("image").querySelectorAll("section")[anchor.dataset.part]);
  } else if (left && cardOf(left)) {
    reveal(cardOf(left), "center");
  } else {
    reveal(byId("list-title"));
  }
}

// A link to a filtered list opens at the list.
function revealList() {
  if (FILTER_NAMES.some((name) => address()[name])) byId("list-title").scrollIntoView();
}

function start() {
  const labels = new Set(report.runs.flatMap((run) => run.snapshots).flatMap((x) => x.classes.map((row) => row.label)));
  control("class").append(new Option("all", ""), ...[...labels].sort(natural).map((each) => new Option(each, each)));
  control("run").append(...report.runs.map((run, number) => new Option(run.name, number)));
  byId("runs").hidden = report.runs.length < 2;
  byId("bar").hidden = byId("about").hidden = false;
  addEventListener("input", onInput);
  addEventListener("change", () => { gesture = null; });
  addEventListener("click", onClick);
  addEventListener("submit", (event) => {
    event.preventDefault();
    if (address().search && !address().image) document.querySelector("#images .card, #hint .found")?.click();
  });
  addEventListener("pointerover", ({ target }) => { watched = target.closest(".card")?.dataset.image ?? watched; });
  addEventListener("popstate", ({ state }) => {
    gesture = null;
    history.replaceState("drawn", "");
    draw();
    // The browser finds the place only in a view that it has shown before.
    if (!state) address().image ? scrollTo(0, 0) : revealList();
  });
  addEventListener("resize", measureBars);
  addEventListener("beforeprint", () => {
    for (const each of document.querySelectorAll("details")) each.open = true;
    drawFrames(Infinity);
  });
  history.replaceState("drawn", "");
  draw();
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") revealList();
}

document.title = byId("title").textContent = `REX report: ${report.title}`;
byId("problems").hidden = !report.problems.length;
byId("problems").open = !report.runs.length;
byId("empty").hidden = report.runs.length > 0;
byId("problems").firstChild.textContent = `${plural(report.problems.length, "file")} without a result`;
filled(byId("problems").lastChild, {}, report.problems.map((problem) => make("li", {}, problem)));
if (report.runs.length) start();
