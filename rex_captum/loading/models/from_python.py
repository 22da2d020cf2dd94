"""A model that a function in the user's own file builds."""

import hashlib
import runpy
import sys
from pathlib import Path

from torch import nn

from .base import LoadedModel, ModelOptions, require_flags


def load(name: str, options: ModelOptions, classes: dict[str, int]) -> LoadedModel:
    file, _, function = name.rpartition(":")
    require_flags(options, "Your own model", "size", "mean", "std")
    source = hashlib.sha256(Path(file).read_bytes() + function.encode()).hexdigest()
    sys.path.insert(0, str(Path(file).resolve().parent))  # for the modules beside it
    build = runpy.run_path(file, run_name=Path(file).stem).get(function)
    network = build() if callable(build) else None
    if not isinstance(network, nn.Module):
        raise ValueError(f"{file} needs a function {function}() that returns a torch.nn.Module.")
    return LoadedModel(options.model, network, source=source)
