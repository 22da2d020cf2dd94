"""The host's share of the time, and how cost scales. It needs no photos."""

import runpy
import tracemalloc
from pathlib import Path

import bench
import torch

from rex_captum import REX

glyphs = runpy.run_path(str(Path(__file__).parents[1] / "glyphs.py"))
make_images, tiny_cnn = glyphs["make_images"], glyphs["tiny_cnn"]


def trained_tiny_cnn():
    torch.manual_seed(0)
    model = tiny_cnn()
    images, labels = make_images(2000, shortcut=False, seed=0)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for batch in torch.cat([torch.randperm(2000) for _ in range(6)]).split(32):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return model


def tiny_rows():
    model = bench.Meter(trained_tiny_cnn())
    for count in (32, 320):
        images, _ = make_images(count, shortcut=False, seed=1)
        costs = [model.measure(REX(model).explain, images)[1] for _ in range(5)]
        cost = sorted(costs, key=lambda cost: cost["seconds"])[2]
        tracemalloc.start()  # sees the searches and the masks, but no tensor made by torch
        sets = REX(model).explain(images)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        yield f"tiny CNN, {len(sets)} images", cost | {"search MB": (peak - kept) / 1e6}


bench.show(tiny_rows())
