"""The host's share of the time, how cost scales, and throughput on a GPU. It needs no photos."""

import runpy
import time
import tracemalloc
from pathlib import Path

import bench
import torch
import torchvision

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


def gpu_row():
    """Explaining's images per second, as a share of the bare model's in full batches."""
    model = torchvision.models.resnet50(weights="DEFAULT").eval()
    model.to("cuda", torch.bfloat16, memory_format=torch.channels_last)
    images = torch.nn.functional.interpolate(make_images(256, shortcut=False, seed=1)[0], 224)
    images = images.to("cuda", torch.bfloat16, memory_format=torch.channels_last)

    def rate(work):
        work()
        torch.cuda.synchronize()
        began = time.perf_counter()
        passes = work()
        torch.cuda.synchronize()
        return passes / (time.perf_counter() - began)

    with torch.no_grad():
        bare = rate(lambda: sum(len(model(images)) for _ in range(20)))
    ours = rate(lambda: sum(each.passes for each in REX(model).explain(images[:32])))
    return torch.cuda.get_device_name(), {"bare": bare, "REX": ours, "share %": 100 * ours / bare}


bench.show(tiny_rows())
if torch.cuda.is_available():
    bench.show([gpu_row()])
