"""What the benchmarks share: photos, models and a meter. It also runs in rex-xai's environment."""

import argparse
import time
from pathlib import Path

import torch
from PIL import Image
from torchvision.transforms import functional

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def parser(description, photos=None, model="timm:mobilenetv3_small_100.lamb_in1k"):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("folder", type=Path, nargs=photos, help="a folder of photos")
    options.add_argument(
        "--model",
        default=model,
        help="timm:NAME, torchvision:NAME or hf:NAME",
    )
    options.add_argument("--size", type=int, default=224, help="the side to scale photos to")
    options.add_argument("--limit", type=int, help="use only the first photos")
    options.add_argument("--threads", type=int, default=torch.get_num_threads())
    return options


def load(args):
    """The model, the photos' paths and the photos, scaled to a square and normalised."""
    torch.set_num_threads(args.threads)
    # REX has glibc keep activations on its heap in this way, and a peer must get the same.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    library, name = args.model.split(":", 1)
    mean, std = IMAGENET
    if library == "timm":
        import timm

        model = timm.create_model(name, pretrained=True)
        mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    elif library == "hf":
        import transformers

        model = transformers.AutoModelForImageClassification.from_pretrained(name)
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        mean, std = processor.image_mean, processor.image_std
    else:
        import torchvision

        model = torchvision.models.get_model(name, weights="DEFAULT")
    if args.folder is None:
        return Meter(model), [], None
    suffixes = Image.registered_extensions()
    paths = sorted(p for p in args.folder.glob("[!.]*") if p.suffix.lower() in suffixes)
    paths = paths[: args.limit]
    photos = [functional.resize(Image.open(path).convert("RGB"), [args.size] * 2) for path in paths]
    pixels = torch.stack([functional.to_tensor(photo) for photo in photos])
    return Meter(model), paths, functional.normalize(pixels, mean, std)


class Meter(torch.nn.Module):
    """Notes the size and duration of each call of a model."""

    def __init__(self, model):
        super().__init__()
        self.model, self.log = model, []
        self.eval()

    def forward(self, images):
        began = time.perf_counter()
        output = self.model(images)
        self.log.append((len(images), time.perf_counter() - began))
        return getattr(output, "logits", output)

    def measure(self, work, images):
        """The result of work(images), and its cost."""
        self.log.clear()
        began = time.perf_counter()
        result = work(images)
        seconds = time.perf_counter() - began
        sizes, durations = zip(*self.log, strict=True)
        return result, {
            "passes": sum(sizes) / len(images),
            "calls": len(sizes),
            "seconds": seconds / len(images),
            "in model %": 100 * sum(durations) / seconds,
        }


def show(rows):
    """Print (name, figures) pairs as a Markdown table, each row as soon as it is ready."""
    for number, (name, figures) in enumerate(rows):
        if number == 0:
            print("| | " + " | ".join(figures) + " |\n" + "|---" * (len(figures) + 1) + "|")
        cells = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in figures.values()]
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)
