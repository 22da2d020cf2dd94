"""Trains on the given number of processes, and saves what each of them logged."""

import sys

import torch
from cues import has_logo, leaning, scenes, stamp
from torch.utils.data import DataLoader, TensorDataset
from training import Net, ids, loader, monitor, trainer


def fails_on_second_rank(module, images):
    if module.global_rank == 1 and not module.trainer.sanity_checking:
        raise RuntimeError("only here")
    return module(images)


if __name__ == "__main__":
    devices = int(sys.argv[1])
    callbacks = [
        monitor(6),
        monitor(1, prefix="one"),  # so that a rank has no image
        monitor(None, prefix="all", dirpath=f"sets{devices}"),
        monitor(11, prefix="broken", forward_fn=fails_on_second_rank),
    ]
    model = Net(rate=0)
    model.network[1].momentum = 0  # the weights stay the same however the batches are split
    strategy = "ddp" if devices > 1 else "auto"
    run = trainer(*callbacks, devices=devices, strategy=strategy, precision="64-true")
    run.fit(model, loader(), loader(11, batch_size=5))
    logged = {key: float(value) for key, value in run.callback_metrics.items()}
    result = {"logged": logged, "ids": [ids(callback) for callback in callbacks[:3]]}
    finder, data = monitor(prefix="finder"), scenes(45)
    stamp(data[0], range(1, 45, 3))
    model.forward = leaning(has_logo)
    trainer(finder, devices=devices, strategy=strategy).validate(
        model, DataLoader(TensorDataset(*data), 5)
    )
    result["shortcuts"] = [(each.carriers, each.boxes, each.flips) for each in finder.shortcuts]
    torch.save(result, f"{devices}-{run.global_rank}.pt")
