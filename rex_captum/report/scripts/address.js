// The address holds the whole view, so links, reload and Back need nothing else.

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressWith(changes, base = address()) {
  const pairs = Object.entries({ ...base, ...changes }).filter(([, value]) => value !== "");
  return `#${new URLSearchParams(pairs)}`;
}

const keyOf = ({ run, address: { run: number, epoch } }, beside) => (run === beside.run ? `epoch${epoch}` : `${number}`);

// What the address names. Anything that it does not, or that is not here, has its default.
function currentView() {
  const { search = "", image = "", sort = "", order = "", ...rest } = address();
  const run = report.runs[+rest.run] ?? report.runs.at(-1);
  const snapshot = run.snapshots[+rest.epoch] ?? run.snapshots.at(-1);
  // It is compared with another run's last epoch, or with an earlier one of its own.
  const others = report.runs.filter((each) => each !== run).map((each) => each.snapshots.at(-1));
  const earlier = run.snapshots.slice(0, snapshot.address.epoch);
  const shares = (other) => other.sets.some((set) => snapshot.images.has(set.image));
  const choices = [...others, ...earlier];
  const from = choices.find((each) => keyOf(each, snapshot) === rest.from)
    ?? others.find(shares) ?? (report.compares ? others[0] : undefined) ?? earlier.at(-1);
  return { snapshot, from, choices, search, image, sort, order, class: rest.class ?? "", show: rest.show ?? "" };
}

function link(view, attributes, ...children) {
  return make("a", { href: addressWith(view, {}), ...attributes }, ...children);
}

const toImage = (set) => ({ ...set.snapshot.address, image: set.image });
const toList = (snapshot, changes) => ({ ...snapshot.address, ...changes });
