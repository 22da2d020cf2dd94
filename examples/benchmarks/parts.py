"""Rankings and removals, compared by the explanations that they lead to."""

from functools import partial

import bench
import torch
from judging import judge_sizes

from rex_captum import REX, removal

RANKINGS = ["occlusion", "preddiff", "rise", "lime", "shap", "sfl", "meaningful-perturbation"]
args = bench.parser(__doc__).parse_args()
model, _, images = bench.load(args)


def figures(ranking=None, **parts):
    sets, cost = model.measure(partial(REX(model, **parts).explain, ranking=ranking), images)
    return judge_sizes([each.masks for each in sets]) | {"passes": cost["passes"]}


def rows():
    yield "default", figures()
    for name in removal.BY_NAME:
        yield f"removal `{name}`", figures(removal=name)
    yield "removal `Background`", figures(removal=removal.Background(images))
    yield "no ranking", figures(torch.ones(images.shape[2:]))
    for name in RANKINGS:
        yield f"ranking `{name}`", figures(name)


bench.show(rows())
