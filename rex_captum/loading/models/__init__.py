"""Builds the model that --model names, with its own preprocessing and class names."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from PIL import Image

from ..class_names import read_class_names
from ..text import read_text
from ..weights import load_weights
from . import from_hugging_face, from_onnx, from_python, from_timm, from_torchvision
from .base import LoadedModel, ModelOptions, scaled_to
from .from_onnx import Session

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
    if options.crop is not None and not 0 < options.crop <= 1:
        raise ValueError("--crop takes a share of the shorter side, such as 0.875, or 1.")
    model = _built(options, {"num_classes": len(names)} if names and options.weights else {})
    if options.weights is not None:
        load_weights(model.network, options.weights, options.weights_prefix, model.adapted)
        model = replace(model, weights_file=options.weights.name)
    if options.class_names is not None:
        lines = read_text(options.class_names).strip().splitlines()
        model = replace(model, class_names=names, names_file=[" ".join(e.split()) for e in lines])

    device = model.device if isinstance(model.network, Session) else _choose_device(options.device)
    model.network.eval().to(device)
    return _with_flags(replace(model, device=device), options)


def _with_flags(model: LoadedModel, options: ModelOptions) -> LoadedModel:
    """Each changes only what it names."""
    flags = {x: f"--{x}" for x in ("size", "mean", "std", "class_names") if getattr(options, x)}
    if options.bgr or options.grey:
        flags["channels"] = "--grey" if options.grey else "--bgr"
    is_bgr, (mean, std) = model.is_bgr or options.bgr, _given_colours(options)
    order = -1 if is_bgr else 1
    mean, std = mean[::order] or tuple(model.mean), std[::order] or tuple(model.std)
    model = replace(model, mean=mean, std=std, origins=model.origins | flags)
    model = replace(model, is_bgr=is_bgr, is_grey=options.grey)
    if options.size or options.crop:
        size = options.size or model.prepare(Image.new("RGB", (256, 256))).shape[1:]
        model = replace(model, crop=scaled_to(size[0], size[-1], options.crop))
    if is_bgr:  # inside the network, so that sets and pictures keep the photo's colours
        model.network.register_forward_pre_hook(lambda _, given: (given[0].flip(1), *given[1:]))
    if model.channels == 1:
        return replace(model, mean=(fmean(mean),), std=(fmean(std),))
    if len(mean) == 1 and (len(std) == 3 or (model.channels or _channels_of(model)) == 3):
        return replace(model, mean=3 * mean)
    return model


def _given_colours(options: ModelOptions) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and std for pixels from 0 to 1."""
    mean, std = tuple(options.mean or ()), tuple(options.std or ())
    if not {len(mean), len(std)} <= {0, 1, 3} or min(std, default=1) <= 0:
        raise ValueError("--mean and --std each take one value, or three for RGB, with std > 0.")
    if max(mean, default=0) <= 2 and max(std, default=0) < 10:
        return mean, std
    if not (mean and std) or 0 < max(mean) <= 1 or max(std) < 1:
        raise ValueError("Give --mean and --std both for pixels from 0 to 1, or both for 0 to 255.")
    return tuple(each / 255 for each in mean), tuple(each / 255 for each in std)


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
    folder, spec = Path(options.model.removeprefix("hf:")), options.model
    if (folder / "config.json").is_file():
        has_weights = any(each.suffix in (".bin", ".safetensors") for each in folder.iterdir())
        exports = [] if has_weights else sorted(folder.glob("**/model.onnx"))  # Optimum's
        spec = str(exports[0]) if exports else f"hf:{spec.removeprefix('hf:')}"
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
