"""How often an explanation works as well when it is cut from an image of another class."""

import argparse
import sys
from pathlib import Path

import bench
import torch

from rex_captum import REX, REXConfig

sys.path.append(str(Path(__file__).parent.parent))
import fashion_mnist

TASKS = {
    "ten classes": range(10),
    "sneaker or boot": [7, 9],
    "T-shirt or shirt": [0, 6],
    "pullover or coat": [2, 4],
}
options = argparse.ArgumentParser(description=__doc__)
options.add_argument("--data", type=Path, default=fashion_mnist.DATA)
options.add_argument("--floors", type=float, nargs="+", default=[None], help="to try")
options.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
options.add_argument("--images", type=int, default=100)
options.add_argument("--no-reference", dest="reference", action="store_false")
args = options.parse_args()


def subset(split, classes, count):
    images, labels = fashion_mnist.load(args.data, split)
    rows, labels = (labels[:, None] == torch.tensor(list(classes))).nonzero()[:count].T
    return images[rows], labels


def train(classes, seed):
    torch.manual_seed(seed)
    model = fashion_mnist.cnn(len(classes))
    images, labels = subset("train", classes, 12000)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.cat([torch.randperm(len(images)) for _ in range(2)]).split(64):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return model


@torch.no_grad()
def figures(model, images, labels, floor):
    rex = REX(
        model, REXConfig(confidence_floor=floor), reference=images if args.reference else None
    )
    sets = rex.explain(images)
    predicted = model(images).argmax(1)
    donated = []
    for each in filter(len, sets):
        donors = images[(labels != each.target) & (predicted != each.target)]
        donors = donors[torch.randint(len(donors), (10,))]
        masks = [each.masks] * len(donors)
        results = rex.verify(donors, masks, each.fill, target=each.target)
        as_sure = [
            (one.leads > 0) & (one.confidences >= each.confidences - 0.05) for one in results
        ]
        donated.append(torch.stack(as_sure).float().mean(0))
    small = torch.tensor([bool((each.areas < 0.5).any()) for each in sets])
    return {
        "donor %": 100 * torch.cat(donated).mean().item(),
        "under half %": 100 * small.float().mean().item(),
        "count": sum(map(len, sets)) / len(sets),
        "area %": 100 * torch.cat([each.areas for each in sets]).mean().item(),
    }


def rows():
    for task, classes in TASKS.items():
        images, labels = subset("t10k", classes, args.images)
        models = [train(classes, seed) for seed in args.seeds]
        for floor in args.floors:
            for seed, model in zip(args.seeds, models, strict=True):
                name = f"{task}, floor {'default' if floor is None else floor}, seed {seed}"
                yield name, figures(model, images, labels, floor)


bench.show(rows())
