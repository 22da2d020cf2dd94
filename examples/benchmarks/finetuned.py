"""Explanations, findings, the remedy or the callback's cost, for models fine-tuned on folders."""

import argparse
import logging
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import islice, product
from pathlib import Path
from statistics import mean, median

import bench
import planting
import pytorch_lightning as pl
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, TensorDataset
from torchvision.datasets import ImageFolder

from rex_captum import REX, find_shortcuts
from rex_captum.callbacks import REXCallback


class Validated(pl.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images)

    def validation_step(self, batch):
        self(batch[0])


def of_callback(task, count):
    callback = REXCallback(count, scan_images=0)
    with tempfile.TemporaryDirectory() as root:
        quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": root}
        loader = DataLoader(TensorDataset(task.images, task.labels), 50)
        pl.Trainer(callbacks=[callback], **quiet).validate(
            Validated(task.model), loader, verbose=False
        )
    return callback.explanations


def of_library(task, count, **options):
    return REX(task.model, **options).explain(task.images[:: len(task.images) // count][:count])


DOORS = {
    "callback": of_callback,
    "library": of_library,
    "no-reference": partial(of_library, reference=False),
}


@torch.no_grad()
def judge_sets(task, sets):
    """Lists of values, so that tasks can be pooled."""
    classes, generator = task.model(task.images).argmax(1), torch.Generator().manual_seed(0)
    names = "passes", "count", "area %", "under half %", "donors %", "on cue %", "found %", "pieces"
    values = {name: [] for name in names}
    for each in sets:
        row = int(
            (task.images[..., ::4, ::4] - each.image[:, ::4, ::4]).abs().sum((1, 2, 3)).argmin()
        )
        others = (classes != each.target).nonzero()[:, 0]
        for mask in each.masks:
            donors = task.images[others[torch.randint(len(others), (4,), generator=generator)]]
            given = task.model(donors.where(mask, each.fill)).argmax(1) == each.target
            values["donors %"] += (100 * given).tolist()
        values["passes"].append(each.passes)
        values["count"].append(len(each))
        values["area %"].append(100 * median(each.areas.tolist() or [1]))
        values["under half %"].append(100 * bool((each.areas < 0.5).any()))
        is_local = row in task.cued and task.cued[row].float().mean() < 0.1
        if (
            is_local
            and task.model(task.plain[row, None]).argmax() != each.target == planting.CUED_CLASS
        ):
            on_cue = (each.masks & task.cued[row]).flatten(1).any(1) & (each.areas < 0.15)
            values["on cue %"] += (100 * on_cue).tolist()
            values["found %"].append(100 * bool(on_cue.any()))
            values["pieces"] += [int(on_cue.sum())] * bool(on_cue.any())
    return values


def pooled(rows):
    values = {name: [x for row in rows for x in row[name]] for name in rows[0]}
    return {name: mean(each) if each else float("nan") for name, each in values.items()}


def judge_findings(task, kind, **options):
    start, data = time.perf_counter(), TensorDataset(task.images, task.labels)
    found = find_shortcuts(task.model, data, class_names=task.class_names, **options)
    seconds = time.perf_counter() - start
    right = [each for each in found if (each.target, each.kind) == (planting.CUED_CLASS, kind)]
    named = set(right[0].carriers if right else ())
    told = ", ".join(f"{x.label} {x.kind} {x.flips:.0%}/{x.control:.0%}" for x in found)
    return told or "nothing", {
        "found %": [100 * bool(right)] * bool(kind),
        "others": [len(found) - bool(right)],
        "turns %": [100 * each.flips for each in right[:1]],
        "carriers named %": [100 * (row in named) for row in task.cued if right],
        "right %": [100 * (row in task.cued) for row in named],
        "seconds": [seconds],
    }


@torch.no_grad()
def accuracy(model, images, labels):
    predictions = torch.cat([model(each).argmax(1) for each in images.split(50)])
    return 100 * (predictions == labels).float().mean().item()


def group_accuracies(model, folder, side):
    """Of any images under `test`, by class and by what their names have before a dash."""
    groups = defaultdict(list)
    for path, label in ImageFolder(folder / "test").samples if (folder / "test").is_dir() else ():
        photo = ImageOps.fit(Image.open(path).convert("RGB"), (side, side))
        groups[label, Path(path).name.rpartition("-")[0]].append(photo)
    return [accuracy(model, planting.normalised(x), label) for (label, _), x in groups.items()]


def judge_remedy(folder, task, seed):
    found = find_shortcuts(task.model, data := TensorDataset(task.images, task.labels))
    mended = found.remedy(task.read_training())
    models = (
        task.model,
        planting.fine_tuned(planting.pretrained(len(task.class_names), seed), mended),
    )
    start = time.perf_counter()
    list(islice(mended, 200))
    values = {"ms an item": [5 * (time.perf_counter() - start)]}
    for when, model in zip(("before", "after"), models, strict=True):
        values[f"turns % {when}"] = [100 * each.test(model, data).flips for each in found[:1]]
        values[f"accuracy % {when}"] = [accuracy(model, task.images, task.labels)]
        groups = group_accuracies(model, folder, task.images.shape[-1])
        values |= {f"worst group % {when}": sorted(groups)[:1], f"groups % {when}": groups}
    return values


class Trained(Validated):
    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer, steps = (
            torch.optim.AdamW(self.parameters()),
            self.trainer.estimated_stepping_batches,
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def judge_cost(task, seed, epochs=12):
    """Of the callback in a fit. A training step counts as three passes an image."""
    model, callback, rows = planting.pretrained(len(task.class_names), seed), REXCallback(), []
    torch.nn.init.zeros_(model.get_classifier().weight)
    model.register_forward_hook(lambda _, __, out: rows.append(len(out) * (not model.training)))
    train, validation = task.read_training(), TensorDataset(task.images, task.labels)
    loaders = DataLoader(train, planting.BATCH, shuffle=True), DataLoader(validation, 50)
    with tempfile.TemporaryDirectory() as root:
        quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": root}
        trainer = pl.Trainer(
            max_epochs=epochs,
            callbacks=[callback],
            num_sanity_val_steps=0,
            enable_model_summary=False,
            **quiet,
        )
        start = time.perf_counter()
        trainer.fit(Trained(model.to(memory_format=torch.channels_last)), *loaders)
    seconds, own = time.perf_counter() - start, sum(run["seconds"] for run in callback.history)
    values = {
        "runs": [len(callback.history)],
        "passes over training's": [(sum(rows) / epochs - len(validation)) / (3 * len(train))],
        "time over training's": [own / (seconds - own)],
    }
    last = judge_sets(task._replace(model=model.eval()), callback.explanations)
    return values | {name: last[name] for name in ("count", "area %", "under half %", "donors %")}


def add_tasks(options):
    options.add_argument(
        "tasks", nargs="+", help=f"FOLDER or FOLDER:CUE,CUE. The cues: {', '.join(planting.CUES)}"
    )
    options.add_argument("--seeds", type=int, nargs="+", default=[0])
    options.add_argument("--side", type=int, default=128, help="to scale these images to")
    options.add_argument("--count", type=int, default=40, help="how many of them to explain")
    logging.disable(logging.WARNING)


def tasks_of(args):
    """Each task's folder and cue, and its models."""
    for folder, _, cues in (each.partition(":") for each in args.tasks):
        for path, cue in product([Path(folder).resolve()], (cues or "none").split(",")):
            yield path, cue, [planting.task(path, cue, x, args.side) for x in args.seeds]


def rows(args):
    for folder, cue, tasks in tasks_of(args):
        name = f"{folder.name}, {cue}"
        if args.what == "remedy":
            yield name, pooled(list(map(partial(judge_remedy, folder), tasks, args.seeds)))
        elif args.what == "cost":
            yield name, pooled(list(map(judge_cost, tasks, args.seeds)))
        elif args.what == "shortcuts":
            told, figures = zip(
                *[judge_findings(x, planting.CUES[cue][2]) for x in tasks], strict=True
            )
            yield f"{name}: {'; '.join(told)}", pooled(figures)
        else:
            runs = [judge_sets(x, DOORS[args.what](x, args.count)) for x in tasks]
            yield name, pooled(runs) | {"worst donors %": max(mean(x["donors %"]) for x in runs)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*DOORS, "shortcuts", "remedy", "cost"])
    add_tasks(parser)
    bench.show(rows(parser.parse_args()))
