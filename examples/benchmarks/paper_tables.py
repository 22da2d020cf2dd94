"""The paper's Tables 1 and 2, with a budget of passes in place of its time-out."""

from statistics import mean, median

import bench
from baselines import SAG_GRID, deepcover, sag

from rex_captum import REX, REXConfig, Status

options = bench.parser(__doc__)
options.add_argument("--budget", type=int, default=2000, help="passes for each image")
args = options.parse_args()
model, _, images = bench.load(args)
budget = {"max_passes": args.budget}
METHODS = {
    "defaults": REX(model, REXConfig(**budget)),
    "`REXConfig.paper()`": REX(model, REXConfig.paper(**budget)),
    "DeepCover": REX(model, REXConfig(iterations=12, **budget), search=deepcover),
    "SAG": REX(
        model, REXConfig(iterations=4, superpixel=args.size // SAG_GRID, **budget), search=sag
    ),
}


def figures(rex):
    sets = rex.explain(images)
    counts = [len(each) for each in sets]
    finished = [len(each) for each in sets if each.status is not Status.OUT_OF_PASSES]
    return {
        "finished %": 100 * len(finished) / len(sets),
        "mean if finished": mean(finished or [0]),
        "mean": mean(counts),
        **{str(count): counts.count(count) for count in range(6)},
        "6+": sum(count >= 6 for count in counts),
        "area %": 100 * median([area for each in sets for area in each.areas.tolist()] or [0]),
        "passes": mean(each.passes for each in sets),
    }


bench.show((name, figures(rex)) for name, rex in METHODS.items())
