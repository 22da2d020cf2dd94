"""Builds the model that --model names, with its own preprocessing and class names."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image

from ..class_names import read_class_names
from ..text import read_text
from ..weights import load_weights
from . import from_hugging_face, from_onnx, from_python, from_timm, from_torchvision
from .base import LoadedModel, ModelOptions, scaled_to

__all__ = ["LoadedModel", "ModelOptions", "load_model"]

# By the form of --model, whose group is the name that the loader gets.
LOADERS = {
    r"torchvision:(.+)": from_torchvision.load,
    r"timm:(.+)": from_timm.load,
    r"hf:(.+)": from_hugging_face.load,
    r"(.+\.(?i:onnx))": from_onnx.load,
    r"(.+\.py:[^:]*)": from_python.load,
}


def load_model(options: ModelOptions) -> LoadedModel:
    names = None if options.class_names is None else read_class_names(options.class_names)
    if options.size is not None and (len(options.size) > 2 or min(options.size) < 1):
        raise ValueError("--size takes a side, or a height and a width, in pixels.")
    model = _built(options, {"num_classes": len(names)} if names and options.weights else {})
    if options.weights is not None:
        load_weights(model.network, options.weights, options.weights_prefix, model.adapted)
        model = replace(model, weights_file=options.weights.name)
    if options.class_names is not None:
        lines = read_text(options.class_names).strip().splitlines()
        model = replace(model, class_names=names, names_file=[" ".join(e.split()) for e in lines])

    if options.size is not None:
        model = replace(model, crop=scaled_to(options.size[0], options.size[-1]))
    mean, std = tuple(options.mean or model.mean), tuple(options.std or model.std)
    if not {len(mean), len(std)} <= {1, 3} or min(std) <= 0:
        raise ValueError("--mean and --std each take one value, or three for RGB, with std > 0.")
    device = _choose_device(options.device)
    model.network.eval().to(device)
    model = replace(model, mean=mean, std=std, device=device)
    if len(mean) == 1 and (len(std) == 3 or (model.channels or _channels_of(model)) == 3):
        model = replace(model, mean=3 * mean)
    return model


@torch.no_grad()
def _channels_of(model: LoadedModel) -> int:
    """Three, unless it fails on those and works on one."""
    grey = model.prepare(Image.new("RGB", (256, 256), "grey"))[None, :1].to(model.device)
    for channels in (3, 1):
        with suppress(Exception):  # each model has errors of its own
            model.network(grey.repeat(1, channels, 1, 1))
            return channels
    return 3


def _built(options: ModelOptions, classes: dict[str, int]) -> LoadedModel:
    spec = f"hf:{options.model}" if Path(options.model, "config.json").is_file() else options.model
    for form, load in LOADERS.items():
        if match := re.fullmatch(form, spec):
            return load(match[1], options, classes)
    raise ValueError(
        f"--model {options.model} is not understood. Use torchvision:NAME, timm:NAME, hf:NAME, a "
        "folder with a Hugging Face config.json, FILE.onnx or FILE.py:FUNCTION."
    )


def _choose_device(name: str | None) -> str:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        return str(torch.empty(0, device=name).device)
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"--device {name} cannot be used: {error}. Try --device cpu.") from error
