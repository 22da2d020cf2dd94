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
    channels = channels if isinstance(channels, int) else None
    if channels and len(options.mean or ()) not in (1, channels):
        raise ValueError(f"{name} takes {channels} channels. Give --mean one value.")
    if not all(isinstance(each, int) for each in size):
        require_flags(options, "An ONNX model that takes any size", "size")
    elif options.size and [options.size[0], options.size[-1]] != size:
        raise ValueError(f"{name} takes only the size {size}. Leave out --size.")
    crop = scaled_to(*size) if all(isinstance(each, int) for each in size) else None
    return LoadedModel(name, network, crop, (), (), None, source.hexdigest(), channels=channels)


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
        self._has_sigmoids: bool | None = None

    def forward(self, images: Tensor) -> Any:
        named = self._run(images)
        if "boxes" in named and named["boxes"].ndim == 2:  # as torchvision exports, for one image
            return [named]
        if "boxes" in named:
            return [{key: each[at] for key, each in named.items()} for at in range(len(images))]
        if "pred_boxes" in named and "logits" in named:
            if self._has_sigmoids is None:
                # Under a softmax, the last class is "nothing", and wins on a blank image.
                top, label = self._run(torch.zeros_like(images))["logits"].max(2)
                is_nothing = (label == named["logits"].shape[2] - 1) & (top > 0)
                self._has_sigmoids = bool(is_nothing.float().mean() < 0.5)
            return named | {"has_sigmoids": self._has_sigmoids}
        return named if "logits" in named else tuple(named.values())

    def _run(self, images: Tensor) -> dict[str, Any]:
        images = images.movedim(1, -1) if self._is_channels_last else images
        batch = images.detach().cpu().contiguous().numpy()
        given = {self._input.name: batch.astype(TYPES[self._input.type], copy=False)}
        outputs = map(torch.from_numpy, self._session.run(None, given))
        return dict(zip([each.name for each in self._session.get_outputs()], outputs, strict=True))
