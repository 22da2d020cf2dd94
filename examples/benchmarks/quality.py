"""The cost and quality of explanations, or of maps, on a folder of photos."""

import bench
from judging import cold_percent, judge_maps, judge_masks

from rex_captum import REX, REXConfig

options = bench.parser(__doc__)
options.add_argument("--seeds", type=int, nargs="+", default=[0])
options.add_argument("--reserve", type=float)
options.add_argument("--batch-size", type=int)
options.add_argument("--maps", action="store_true", help="judge attribute, not explain")
args = options.parse_args()
model, _, images = bench.load(args)


def figures(seed):
    rex = REX(model, REXConfig(seed=seed, reserve=args.reserve, batch_size=args.batch_size))
    result, cost = model.measure(rex.attribute if args.maps else rex.explain, images)
    if args.maps:
        return cost | judge_maps(model, images, result)
    maps = [each.responsibility[None] for each in result]
    of_maps = judge_maps(model, images, maps) | {"cold %": cold_percent(result)}
    return cost | judge_masks(model, images, [each.masks for each in result]) | of_maps


bench.show((f"seed {seed}", figures(seed)) for seed in args.seeds)
