"""What each guard against luck and each tuned trick buys, by switching it off."""

import math
import random
from functools import partial
from itertools import product
from unittest.mock import patch

import bench
import finetuned
import numpy as np
import planting
import torch
from judging import cold_percent, judge_maps, judge_masks

from rex_captum import REX, REXConfig


def nothing(*_):
    yield from ()


def zero(*_):
    yield from ()
    return 0.0


def no_patterns(*_):
    yield from ()
    return []


# By name, what to replace in rex_captum.
GUARDS = {
    "measured fill": ("engine.fills._Chooser._best_grey", zero),
    "its reaction": ("engine.fills.FULL_REACTION", 1e-4),
    "patterns": ("engine.fills._Chooser._patterns_near", no_patterns),
    "faint patterns": ("engine.fills._faint", lambda pattern, _: pattern),
    "a third fill": ("methods.searches.MOST_FILLS", 2),
    "donors": ("engine.fills.MOST_DONORS", 0),
    "backing out of luck": ("search.drain.back_out_of_luck", nothing),
    "confidence floor": ("search.rule.default_floor", lambda *_: 1e-6),
    "overruled finds": ("search.floodlight.drop_overruled", nothing),
}
TRICKS = {
    "joining fragments": ("search.floodlight.join_fragments", nothing),
    "dropping edges": ("search.algorithm.without_fragments", lambda _, regions: list(regions)),
    "dropping slivers": ("search.floodlight.drop_slivers", nothing),
    "a thinnest slab": ("search.drain.THINNEST_SLAB", 0),
    "known parts": ("search.sweep.STARTS_TRIED", 0),
    "giving up halves": ("search.sweep.WORTH_HALVING", math.inf),
    "giving up steps": ("search.sweep.IDLE_WAVES", math.inf),
    "half the blank's miss": ("search.sweep.SHARE_OF_BLANKS_MISS", math.inf),
    "cuts": ("search.drain.cut", nothing),
    "steps aside": ("search.sweep.WORTH_A_STEP", 0),
    "lights after a find": ("search.sweep.LIGHTS_AFTER_A_FIND", 1),
    "widening": ("search.sweep.WORTH_WIDENING", 0),
    "sides of finds": ("search.grid.Grid.wraps", lambda *_: False),
    "kept slack": ("search.drain.KEPT_SLACK", 0),
    "delicate finds": ("search.drain.LITTLE_SLACK", 0),
    "rough peeling": ("search.drain.MIDDLING_SHARE", 1),
    "large finds": ("search.drain.LARGE_SHARE", 1),
    "further floods": ("search.sweep.CLEAR_SLACK", math.inf),
    "the landscape's pull": ("search.sweep.LANDSCAPE_WEIGHT", 0),
    "free room's pull": ("search.sweep.ROOM_WEIGHT", 0),
}
IN_MAPS = {
    "what is needed": ("search.landscape._needed", lambda ledger, _: np.zeros(ledger.grid.size)),
    "the explanations' part": ("search.landscape.EXPLANATION_WEIGHT", 0),
    "runners-up": ("search.responsibility.TWO_REFINED_LEVELS", 0),
    "near equals": ("search.responsibility.NEAR_EQUAL", math.inf),
    "stopping at noise": ("search.responsibility.SOFT_LEVELS", math.inf),
    "parts that are no cause": ("search.responsibility.NON_CAUSE", 0),
}
IN_AUDITS = {
    "further windows": ("shortcuts.kinds.patch.MOST_WINDOWS", 3),
    "other scales": ("shortcuts.matching.resized", lambda template, *_: template),
    "matches standing apart": ("shortcuts.kinds.patch._Matches.stand_apart", lambda _: True),
    "least energy": ("shortcuts.matching.LEAST_ENERGY", 1e-9),
    "a cast's common part": ("shortcuts.kinds.colour._common", lambda shifts: shifts.mean(0)),
    "traits of a few": ("shortcuts.kinds.traits.LEAST_CLEAR_SHARE", 2),
    "donors that stand out": ("shortcuts.kinds.traits.standing_out", lambda x, _: range(len(x))),
    "things": ("shortcuts.kinds.thing.Thing.suspects", nothing),
    "templates": ("shortcuts.kinds.patch.Patch.suspects", nothing),
    "grain": ("shortcuts.kinds.texture.Grain.suspects", nothing),
    "traits of detail": ("shortcuts.kinds.detail.Detail.suspects", nothing),
    "vignettes": ("shortcuts.kinds.frame.Vignette.suspects", nothing),
    "compression": ("shortcuts.kinds.detail.BLOCKIER", math.inf),
    "corners": ("shortcuts.kinds.frame._corners", torch.zeros_like),
    "explaining away": ("shortcuts.audit.causes_of", lambda _: {}),
}

options = bench.parser(__doc__)
finetuned.add_tasks(options)
options.add_argument("--only", nargs="+", choices=[*GUARDS, *TRICKS, *IN_MAPS, *IN_AUDITS])
args = options.parse_args()
model, _, photos = bench.load(args)
tasks = [(task, cue) for _, cue, some in finetuned.tasks_of(args) for task in some]


def on_tasks():
    def explain(task):
        images = task.images[:: len(task.images) // args.count][: args.count]
        return REX(task.model, reference=task.images[3 :: len(task.images) // 16]).explain(images)

    return finetuned.pooled([finetuned.judge_sets(task, explain(task)) for task, _ in tasks])


def in_audits():
    judge = partial(finetuned.judge_findings, subjects=False)
    return finetuned.pooled([judge(task, planting.CUES[cue][2])[1] for task, cue in tasks])


def on_photos():
    rows = []
    for seed in args.seeds:
        sets, cost = model.measure(REX(model, REXConfig(seed=seed)).explain, photos)
        row = cost | judge_masks(model, photos, [each.masks for each in sets])
        names = "passes", "distinct", "several %", "area %", "survive %", "confidence"
        rows.append({name: [row[name]] for name in names})
    return finetuned.pooled(rows)


def in_maps():
    rows = []
    for seed in args.seeds:
        rex = REX(model, REXConfig(seed=seed))
        (maps, cost), sets = model.measure(rex.attribute, photos), rex.explain(photos)
        own = judge_maps(model, photos, [each.responsibility[None] for each in sets])
        row = {"passes": cost["passes"]} | judge_maps(model, photos, maps)
        row |= {f"a set's {name}": own[name] for name in own} | {"cold %": cold_percent(sets)}
        rows.append({name: [row[name]] for name in row})
    return finetuned.pooled(rows)


def on_planted():
    """Models that take any of five patches, add those up, or need some of them together."""
    rows = []
    for seed, layout in product(args.seeds, range(10)):
        rng, places = random.Random(f"{seed} {layout}"), []
        while len(places) < 5:
            place = rng.randrange(94), rng.randrange(94)
            places += [place] * all(math.dist(place, each) > 32 for each in places)
        boxes = [(..., slice(y, y + 18), slice(x, x + 18)) for y, x in places]
        image, config = torch.zeros(1, 1, 112, 112), REXConfig(seed=seed)
        for box in boxes:
            image[box] = 1
        either, added, both = (
            REX(partial(needing, rule, some), config).explain(image)[0]
            for rule, some in ((torch.any, boxes), (torch.sum, boxes), (torch.all, boxes[:2]))
        )
        found = {"found of five": [len(either)], "where they add up": [len(added)]}
        heat = REX(partial(needing, torch.all, boxes[:3]), config).attribute(image)
        found["coolest of three"] = [min(heat[box].mean().item() for box in boxes[:3])]
        rows.append(found | {"area % of two": (100 * both.areas).tolist()})
    return finetuned.pooled(rows)


def needing(rule, boxes, images):
    evidence = rule(torch.stack([(images[box] == 1).flatten(1).all(1) for box in boxes]), 0)
    return torch.stack([0.0 * evidence, 8.0 * evidence - 4], 1)


def without(switches, judge):
    yield "nothing", judge()
    for name, (replaced, replacement) in switches.items():
        with patch(f"rex_captum.{replaced}", replacement):
            yield name, judge()


TABLES = {on_planted: TRICKS | IN_MAPS, on_tasks: GUARDS | TRICKS, on_photos: TRICKS}
TABLES |= {in_maps: IN_MAPS, in_audits: IN_AUDITS}
for judge, switches in TABLES.items():
    if chosen := {name: switches[name] for name in switches if name in (args.only or switches)}:
        bench.show(without(chosen, judge))
        print()
