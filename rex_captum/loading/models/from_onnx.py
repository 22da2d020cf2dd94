"""An ONNX file, in ONNX Runtime."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .base import LoadedModel, ModelOptions, optional, require_flags, scaled_to

TYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8"}


def load(name: str, options: ModelOptions, classes: dict[str, int]) -> LoadedModel:
    runtime, source = optional("onnxruntime", "onnx"), hashlib.sha256(Path(name).read_bytes())
    require_flags(options, "An ONNX model", "mean", "std")
    if options.weights is not None:
        raise ValueError("An ONNX file holds its own weights. Leave out --weights.")
    wanted = ["CPUExecutionProvider"]
    if options.device != "cpu":
        wanted.insert(0, "CUDAExecutionProvider")
    try:
        providers = [each for each in wanted if each in runtime.get_available_providers()]
        network = _Session(runtime.InferenceSession(name, providers=providers))
    except Exception as error:  # its errors share no class
        raise ValueError(f"{name} cannot be used: {error}. Export it again.") from error
    channels, *size = network.shape
    if isinstance(channels, int) and channels != len(options.mean or ()):
        raise ValueError(f"{name} takes {channels} channels. Give --mean a value for each.")
    if not all(isinstance(each, int) for each in size):
        require_flags(options, "An ONNX model that takes any size", "size")
        return LoadedModel(name, network, None, (), (), None, source.hexdigest())
    if options.size and [options.size[0], options.size[-1]] != size:
        raise ValueError(f"{name} takes only the size {size}. Leave out --size.")
    return LoadedModel(name, network, scaled_to(*size), (), (), None, source.hexdigest())


class _Session(nn.Module):
    """REX itself finds out whether it takes only one batch size.

    Attributes:
        shape: The channels, height and width of its input. A free one is not a number.
    """

    def __init__(self, session: Any) -> None:
        super().__init__()
        given, *others = session.get_inputs()
        if others or len(given.shape) != 4 or given.type not in TYPES:
            taken = [f"{each.type} {each.shape}" for each in (given, *others)]
            raise ValueError(f"it takes {taken}, and not one batch of float images")
        self._session, self._input = session, given
        self._is_channels_last = given.shape[3] in (1, 3) and given.shape[1] not in (1, 3)
        self.shape = [
            given.shape[axis] for axis in ((3, 1, 2) if self._is_channels_last else (1, 2, 3))
        ]

    def forward(self, images: Tensor) -> Any:
        images = images.movedim(1, -1) if self._is_channels_last else images
        batch = (
            images.detach().cpu().contiguous().numpy().astype(TYPES[self._input.type], copy=False)
        )
        outputs = list(map(torch.from_numpy, self._session.run(None, {self._input.name: batch})))
        named = dict(zip([each.name for each in self._session.get_outputs()], outputs, strict=True))
        if "boxes" in named:  # as torchvision exports a detector, for one image
            return [named]
        return named if "logits" in named else tuple(outputs)
