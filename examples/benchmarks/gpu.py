"""Every figure for a GPU, and then the tests that need one. It needs no photos."""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import bench
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from rex_captum import REX, find_shortcuts
from rex_captum.callbacks import REXCallback
from rex_captum.cli.demo import WeaveClassifier
from rex_captum.cli.weaves import make_images
from rex_captum.engine import Pattern

options = bench.parser(__doc__, photos="?", model="timm:resnet50.a1_in1k")
options.add_argument("--device", type=torch.device, default="cuda", help="cpu tries the script")
options.add_argument("--batch", type=int, default=256, help="for the bare model")
args = options.parse_args()
device, is_cuda = args.device, args.device.type == "cuda"


def measured(work):
    """The result and the seconds of a second run, and how often a third waits for the device."""
    work()
    torch.get_device_module(device).synchronize()
    began = time.perf_counter()
    result = work()
    torch.get_device_module(device).synchronize()
    figures = {"seconds": time.perf_counter() - began}
    if is_cuda:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            work()
            torch.cuda.set_sync_debug_mode("default")
        figures["blocking waits"] = sum("synchronizing" in str(each.message) for each in caught)
    return result, figures


def throughput():
    model, _, images = bench.load(args)
    if images is None:
        shape = 3, args.size, args.size
        images = torch.stack([Pattern(x, 0, 1).pixels(shape) for x in range(args.limit or 32)])
    layout = {"memory_format": torch.channels_last, "dtype": torch.bfloat16}
    model, images = model.to(device, **layout), images[:32].to(device, **layout)
    batch = images[torch.arange(args.batch) % len(images)].to(**layout)
    with torch.no_grad():
        rows, bare = measured(lambda: sum(len(model(batch)) for _ in range(10)))
    for name in ("explain", "attribute"):
        method = getattr(REX(model), name)
        (_, cost), figures = measured(lambda method=method: model.measure(method, images))
        rate = cost["passes"] * len(images) / figures["seconds"]
        figures |= {"calls": cost["calls"], "passes a second": rate}
        yield name, figures | {"of the bare model's %": 100 * rate * bare["seconds"] / rows}


def fit(callbacks):
    pl.seed_everything(0, verbose=False)
    train, validation = (TensorDataset(*make_images(n, True, seed=n)) for n in (2000, 300))
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    with tempfile.TemporaryDirectory() as root:
        where = {"accelerator": device.type, "devices": 1, "default_root_dir": root}
        trainer = pl.Trainer(max_epochs=4, callbacks=callbacks, **where, **quiet)
        trainer.fit(model := WeaveClassifier(), DataLoader(train, 32), DataLoader(validation, 100))
    assert not trainer.callback_metrics.get("rex/failed")
    return model.to(device).eval(), validation


def shortcuts():
    (model, validation), figures = measured(lambda: fit([]))
    yield "the demo's fit", figures
    yield "with the callback", measured(lambda: fit([REXCallback(subjects=False)]))[1]
    found, figures = measured(lambda: find_shortcuts(model, validation, subjects=False))
    yield f"find_shortcuts, which finds {len(found)}", figures


print(torch.cuda.get_device_name(device) if is_cuda else device, f"| torch {torch.__version__}")
bench.show(throughput())
bench.show(shortcuts())
tests = Path(__file__).parents[2] / "tests/engine"
sys.exit(subprocess.run([sys.executable, "-m", "pytest", "-q", str(tests)]).returncode)
