"""Loads a state dict or a Lightning checkpoint strictly, and runs none of its code."""

import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from torch import nn


class _Inert:
    """Stands in for every class and function that a checkpoint names, such as a path."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def load_weights(model: nn.Module, path: Path, prefix: str | None) -> None:
    state = _read(path)
    if prefix is None:
        prefix = _find_prefix(list(state), list(model.state_dict()), path)
    inside = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    try:
        model.load_state_dict(inside, strict=True)
    except RuntimeError as error:
        raise ValueError(
            f"{path} does not fit the model. Check --model, and that --class_names has one name "
            f"for each class. {str(error)[:600]}"
        ) from error
    if outside := [key for key in state if not key.startswith(prefix)]:
        print(f"Took the weights under {prefix!r}, and left {outside[:5]}.", file=sys.stderr)


def _read(path: Path) -> dict[str, Any]:
    try:
        named = (
            torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zipfile(path) else []
        )
        with torch.serialization.safe_globals([(_stand_in(), name) for name in named]):
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged, or cannot be loaded without running its code. "
            "Save the weights alone, with torch.save(model.state_dict(), path)."
        ) from error
    state = loaded.get("state_dict", loaded) if isinstance(loaded, Mapping) else None
    if not isinstance(state, Mapping) or not any(map(torch.is_tensor, state.values())):
        raise ValueError(
            f"{path} is neither a state dict nor a Lightning checkpoint. "
            "Save the weights alone, with torch.save(model.state_dict(), path)."
        )
    # torch.compile adds this to the keys of whatever it wraps.
    return {str(key).replace("_orig_mod.", ""): value for key, value in state.items()}


def _stand_in() -> type:
    return type("Inert", (_Inert,), {})  # torch keeps one name for each class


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
