// The address holds the whole view, so links, reload and Back need nothing else.

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressWith(changes, base = address()) {
  const pairs = Object.entries({ ...base, ...changes }).filter(([, value]) => value !== "");
  return `#${new URLSearchParams(pairs)}`;
}

// What the address names. Anything that it does not, or that is not here, has its default.
function currentView() {
  const { search = "", image = "", sort = "", order = "", ...rest } = address();
  const run = report.runs[+rest.run] ?? report.runs.at(-1);
  const snapshot = run.snapshots[+rest.epoch] ?? run.snapshots.at(-1);
  const others = report.runs.filter((each) => each !== run);
  const shares = (other) => other.snapshots.at(-1).sets.some((set) => snapshot.images.has(set.image));
  const from = others.find((each) => each === report.runs[+rest.from])
    ?? others.find(shares) ?? (report.compares ? others[0] : undefined);
  return { snapshot, from, search, image, sort, order, class: rest.class ?? "", show: rest.show ?? "" };
}

function link(view, attributes, ...children) {
  return make("a", { href: addressWith(view, {}), ...attributes }, ...children);
}

const toImage = (set) => ({ ...set.snapshot.address, image: set.image });
const toList = (snapshot, changes) => ({ ...snapshot.address, ...changes });
