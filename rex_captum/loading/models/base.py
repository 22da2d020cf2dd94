"""What the flags say of a model, and what a loader makes of them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn


@dataclass(frozen=True)
class ModelOptions:
    """The model and its input.

    Args:
        model: torchvision:NAME, timm:NAME, hf:NAME or a Hugging Face model's folder, FILE.onnx,
            or FILE.py:FUNCTION for a function that builds yours.
        weights: A state dict, a checkpoint that holds one, or a .safetensors file.
        weights_prefix: What stands before the model's keys, if the checkpoint holds it twice.
        class_names: A file with one name a line, numbered or not, or a JSON list or map.
        device: Such as cpu or cuda:1. By default the GPU, if there is one.
    """

    model: str
    weights: Path | None = None
    weights_prefix: str | None = None
    size: list[int] | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    class_names: Path | None = None
    device: str | None = None


@dataclass(frozen=True)
class LoadedModel:
    name: str
    network: nn.Module
    crop: Callable[[Image.Image], Tensor] | None  # to the input's size, with values in 0 to 1
    mean: tuple[float, ...]
    std: tuple[float, ...]
    class_names: list[str] | None
    source: str = ""
    device: str = "cpu"
    names_file: list[str] | None = None  # its lines, which saved fingerprints cover
    adapted: Callable[[dict[str, Any]], dict[str, Any]] = dict  # saved weights, to its own keys
    channels: int | None = None  # where its file says
    weights_file: str | None = None

    def label(self, index: int) -> str | None:
        return (
            self.class_names[index] if self.class_names and index < len(self.class_names) else None
        )

    def prepare(self, image: Image.Image) -> Tensor:
        assert self.crop is not None
        pixels = self.crop(image.convert("L") if len(self.mean) == 1 else image)
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (pixels - mean) / std

    def fingerprint(self) -> str:
        """Of all that we can see of it. Output folders hold this, so it must stay as it is."""
        names = self.names_file or self.class_names
        facts = (self.source, str(self.crop), self.mean, self.std, names)
        digest = hashlib.sha256(repr(facts).encode())
        for key, value in self.network.state_dict().items():
            digest.update(key.encode())
            if isinstance(value, Tensor):
                digest.update(value.cpu().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()


def optional(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ValueError(
            f"This needs the {module} package, which the extra '{extra}' installs: "
            f"pip install {module}"
        ) from error


def require_flags(options: ModelOptions, noun: str, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not getattr(options, name)]:
        raise ValueError(f"{noun} needs {' and '.join(missing)}, as it was trained.")


def scaled_to(height: int, width: int) -> Callable[[Image.Image], Tensor]:
    from torchvision import transforms

    return transforms.Compose([transforms.Resize((height, width)), transforms.ToTensor()])
