"""Loads a state dict, alone or in a checkpoint, strictly, and runs none of its code."""

import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

USUAL_PLACE = "state_dict."
SAVE_ALONE = "Save the weights alone, with torch.save(model.state_dict(), path)."


class _Inert:
    """Stands in for every class and function that a checkpoint names, such as a path."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def load_weights(
    model: nn.Module,
    path: Path,
    prefix: str | None,
    adapted: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> None:
    """`adapted` takes the saved weights to the keys that `model` has."""
    state = _read(path)
    if prefix is None:
        prefix = _find_prefix(list(state), list(model.state_dict()), path)
    else:
        prefix = _spelled_out(prefix, list(state), path)
    inside = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    try:
        model.load_state_dict(adapted(inside), strict=True)
    except RuntimeError as error:
        raise ValueError(
            f"{path} does not fit the model. Check --model, and that --class_names has one name "
            f"for each class. {str(error)[:600]}"
        ) from error
    if outside := [x for x in state if not x.startswith(prefix) and torch.is_tensor(state[x])]:
        print(f"Took the weights under {prefix!r}, and left {outside[:5]}.", file=sys.stderr)


def recorded_in(path: Path) -> tuple[dict[str, torch.Size], dict[str, Any]]:
    """The shapes of its weights, and the flags of a training script that saved its `args`."""
    state = _read(path)
    flags = getattr(state.get("args"), "state", None)
    shapes = {key: each.shape for key, each in state.items() if torch.is_tensor(each)}
    return shapes, {k: v for k, v in flags.items() if v} if isinstance(flags, dict) else {}


def _read(path: Path) -> dict[str, Any]:
    state = _read_safetensors(path) if path.suffix == ".safetensors" else _read_checkpoint(path)
    # torch.compile adds this to the keys of whatever it wraps.
    return {key.replace("_orig_mod.", ""): value for key, value in state.items()}


def _read_safetensors(path: Path) -> dict[str, Any]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}). Copy it again.") from error


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        named = get_unsafe_globals_in_checkpoint(path) if is_zipfile(path) else []
        with safe_globals([(_stand_in(), name) for name in named]):
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, TypeError) as error:
        cause = "is damaged, or cannot be loaded without running its code"
        raise ValueError(f"{path} {cause}. {SAVE_ALONE}") from error
    if isinstance(loaded, Mapping) and "pytorch-lightning_version" in loaded:
        loaded = loaded.get("state_dict")  # what Lightning itself loads, also beside an average
    state = dict(_flattened(loaded)) if isinstance(loaded, Mapping) else {}
    if not any(map(torch.is_tensor, state.values())):
        raise ValueError(f"{path} holds no state dict. {SAVE_ALONE}")
    return state


def _flattened(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A checkpoint's own keys, such as 'model' or 'ema', become part of the prefix."""
    for key, value in nested.items():
        if isinstance(value, Mapping) and not str(key).endswith("_extra_state"):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _stand_in() -> type:
    return type("Inert", (_Inert,), {})  # torch keeps one name for each class


def _spelled_out(prefix: str, saved: list[str], path: Path) -> str:
    """Users may leave out the last dot, and the usual place."""
    for full in (f"{USUAL_PLACE}{prefix}.", USUAL_PLACE + prefix, f"{prefix}.", prefix):
        if any(key.startswith(full) for key in saved):
            return full
    starts = sorted({key.partition(".")[0] for key in saved})
    raise ValueError(
        f"{path} has no keys under {prefix!r}. Start --weights_prefix with one of {starts[:10]}."
    )


def _find_prefix(saved: list[str], needed: list[str], path: Path) -> str:
    """What stands before the model's keys, such as 'model.' in a LightningModule."""
    keys = set(saved)
    guesses = [key.removesuffix(needed[0]) for key in saved if needed and key.endswith(needed[0])]
    fitting = [guess for guess in guesses if all(guess + key in keys for key in needed)]
    if len(fitting) > 1:
        raise ValueError(
            f"{path} holds the model more than once, under {fitting}. Choose with --weights_prefix."
        )
    return (fitting or guesses or [""])[0]
