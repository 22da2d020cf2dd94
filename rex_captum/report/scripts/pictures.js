// Every picture of a set is its one photo, under paths.

const DRAWN_AT_ONCE = 300;
const colourOf = (number) => report.palette[number % report.palette.length];
const isWide = (set) => set.size[0] > 2.5 * set.size[1];
let clips = 0;

function layer(set, picture, attributes = {}) {
  const [width, height] = set.size;
  const look = width < 100 ? { class: "coarse" } : {};
  return makeSvg("image", {
    href: report.pictures[picture], width, height, preserveAspectRatio: "none", ...look, ...attributes,
  });
}

function line(path, colour, dashes = "none") {
  return [
    makeSvg("path", { d: path, fill: "none", stroke: "#000", "stroke-width": 3, opacity: 0.7 }),
    makeSvg("path", { d: path, fill: "none", stroke: colour, "stroke-width": 1.6, "stroke-dasharray": dashes }),
  ];
}

function canvas(set, label, ...layers) {
  const place = set.place && line(set.place, "#fff", "6 4");
  return makeSvg("svg", { viewBox: `0 0 ${set.size.join(" ")}`, role: "img", "aria-label": label }, ...layers, place);
}

function outlined(set) {
  const lines = set.explanations.flatMap((each, number) => line(each.path, colourOf(number)));
  return canvas(set, "The image with its explanations outlined", layer(set, set.photo), lines);
}

// Its line lies under the photo, since an outline would hide much of a small one.
function alone(set, each, number) {
  const id = `clip${clips++}`;
  const layers = !set.fill ? [layer(set, each.seen)] : [
    makeSvg("rect", { width: set.size[0], height: set.size[1], fill: set.fill }),
    makeSvg("path", { d: each.path, fill: "none", stroke: colourOf(number), "stroke-width": 3 }),
    makeSvg("clipPath", { id }, makeSvg("path", { d: each.path })),
    layer(set, set.photo, { "clip-path": `url(#${id})` }),
  ];
  return make("div", { style: `border: 3px solid ${colourOf(number)}` }, canvas(set, "What the model saw", layers));
}

// A square around one explanation, with the rest dimmed.
function crop(set, each) {
  const [[left, top, right, bottom], [width, height]] = [each.box, set.size];
  const side = 1.1 * Math.max(right - left, bottom - top);
  const start = (low, high, length) =>
    side > length ? (length - side) / 2 : Math.min(Math.max((low + high - side) / 2, 0), length - side);
  const viewBox = [start(left, right, width), start(top, bottom, height), side, side].join(" ");
  return makeSvg("svg", { viewBox }, layer(set, set.photo),
    makeSvg("path", { d: `M0 0H${width}V${height}H0Z${each.path}`, opacity: 0.55 }));
}

// All text is in the page from the start. Of many pictures, only those near the screen are.
const undrawn = new Map();
const nearScreen = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && drawNow(entry.target)),
  { rootMargin: "1000px" },
);

function frame(draw) {
  const element = make("div", { class: "frame" });
  undrawn.set(element, draw);
  return element;
}

function drawNow(element) {
  if (undrawn.has(element)) element.append(undrawn.get(element)());
  undrawn.delete(element);
  nearScreen.unobserve(element);
}

function drawFrames(count = DRAWN_AT_ONCE) {
  nearScreen.disconnect();
  for (const element of undrawn.keys()) {
    if (!element.isConnected) undrawn.delete(element);
    else if (count-- > 0) drawNow(element);
    else nearScreen.observe(element);
  }
}

const verdictOn = (set) => [
  `${set.label}, ${set.score}`,
  set.isMistake && make("span", { class: "wrong" }, ` but is ${set.truth}`),
];

function countOf(set) {
  const count = set.explanations.length;
  return count ? plural(count, "explanation") + (set.isCapped ? " (the limit)" : "") : "no explanation";
}

function card(set, title = set.name) {
  const picture = frame(() => outlined(set));
  const part = set.snapshot.images.get(set.image).indexOf(set);
  if (isWide(set)) picture.style.setProperty("--shape", set.size.join("/"));
  return link(toImage(set), { class: "card", title, "data-image": set.image, "data-part": part },
    picture, make("b", {}, title), make("div", {}, verdictOn(set)), countOf(set),
    set.isCarrier && make("span", { class: "wrong" }, "carries a shortcut"));
}
