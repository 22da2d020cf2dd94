"""Watches a model's first call, to learn what its output is made of."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

LAYERS = {"linear", "addmm", "mm", "bmm", "matmul", "einsum", "conv1d", "conv2d", "conv3d"}
SQUASHES = {
    "sigmoid", "special_expit", "hardsigmoid", "softmax", "exp", "erf", "tanh", "hardtanh",
    "relu6", "clamp", "clip", "clamp_max",
}  # fmt: skip
# These take values from their first argument alone.
CONVERSIONS = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
HEAD_NAMES = ("fc", "classifier", "head", "heads")
HALF_TYPES = (torch.bfloat16, torch.float16)


class Lineage(NamedTuple):
    """What is known of an output. Exported and scripted models hide most of it."""

    may_be_squashed: bool = True  # into 0 to 1, by a sigmoid or its like
    features_come_first: bool = False  # in a tuple, before the logits
    lacks_head: bool = False  # the model's classifier has been taken off
    precision: torch.dtype = torch.float32  # the coarsest that it passed through
    convolves: bool = False


class Trace(TorchFunctionMode):
    """Gives each operation on the input a bit, and each tensor the bits of all that led to it."""

    def __init__(self, batch: Tensor) -> None:
        super().__init__()
        self._steps = WeakTensorKeyDictionary({batch: 1})
        self._newest, self._layers, self._squashes = 1, 0, 0
        self._empty_heads: set[nn.Module] = set()
        self._at_empty_heads: list[Tensor] = []
        self._half: torch.dtype | None = None
        self._convolves = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        _refuse_training_mode(func, args, kwargs)
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "").partition(".")[0].strip("_")
        if name.startswith("new_") or name.endswith("_like"):
            return result
        steps = 0
        for source in _tensors(args[:1] if name in CONVERSIONS else (args, kwargs)):
            steps |= self._of(source)
        if steps and (made := list(_tensors(args[0] if name == "setitem" else result))):
            self._newest <<= 1
            self._layers |= self._newest * (name in LAYERS)
            self._squashes |= self._newest * (name in SQUASHES)
            self._convolves |= name == "conv2d"
            for each in made:
                self._steps[each] = steps | self._newest
                self._half = each.dtype if each.dtype in HALF_TYPES else self._half
        return result

    def enters(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        """Call this as each module starts."""
        if module in self._empty_heads:
            self._at_empty_heads += _tensors(args)
        heads = [child for name, child in module.named_children() if name in HEAD_NAMES]
        self._empty_heads.update(head for head in heads if isinstance(head, nn.Identity))

    def lineage(self, output: Any) -> Lineage:
        named = output.get("logits") if isinstance(output, Mapping) else None
        named = getattr(output, "logits", named)
        found = _tensors(output if named is None else named)
        candidates = [each for each in found if each.is_floating_point() and each.ndim]
        if not candidates:
            return Lineage()
        first, *others = candidates
        steps = self._of(first)
        layers = steps & self._layers
        ends_in_layer = layers.bit_length() == steps.bit_length()
        return Lineage(
            may_be_squashed=not steps or steps & self._squashes > layers,
            features_come_first=any(self._is_made_into(first, other) for other in others),
            lacks_head=not ends_in_layer
            and any(
                each.numel() == first.numel() and self._of(each) & self._layers == layers
                for each in self._at_empty_heads
            ),
            precision=self._half or first.dtype,
            convolves=self._convolves,
        )

    def _is_made_into(self, first: Tensor, other: Tensor) -> bool:
        """Whether `other` looks like the logits of `first`."""
        if other.ndim > 2 or len(other) != len(first):
            return False
        own, theirs = self._of(first), self._of(other)
        narrower = other.ndim == 2 and other.numel() < first.numel()
        if not own:  # nothing was seen, and features are mostly the wider
            return narrower
        own_layers, their_layers = own & self._layers, theirs & self._layers
        if own_layers or their_layers:
            return own_layers != their_layers and own_layers & their_layers == own_layers
        return other.ndim == 2 and own & theirs == own and other.shape != first.shape

    def _of(self, tensor: Tensor) -> int:
        return self._steps.get(tensor, 0)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)


def _refuse_training_mode(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Catches what eval mode does not reach, before it can update any statistics."""
    if kwargs.get("training") is not True:
        return
    if kwargs.get("p", 0) > 0 or (func is nn.functional.batch_norm and args[1] is not None):
        raise ValueError(
            f"The model runs {func.__name__} in training mode. If its code has training=True, "
            "which is the default of functional dropout, pass training=self.training. Otherwise "
            "REX cannot reach the module: call .eval() on it first, or give REX the module itself."
        )
