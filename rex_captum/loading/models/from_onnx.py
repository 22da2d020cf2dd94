"""An ONNX file, in ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import from_hugging_face, ultralytics
from .base import LoadedModel, ModelOptions, optional, require_flags, scaled_to, to_tensor

TYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8"}


def load(name: str, options: ModelOptions, classes: dict[str, int]) -> LoadedModel:
    runtime, source = optional("onnxruntime", "onnx"), sha256(Path(name).read_bytes()).hexdigest()
    if options.weights is not None:
        raise ValueError("An ONNX file holds its own weights. Leave out --weights.")
    has_cuda = "CUDAExecutionProvider" in runtime.get_available_providers()
    usual = "cuda" if has_cuda and torch.cuda.is_available() else "cpu"
    device = torch.device(options.device or usual)
    providers: list[Any] = ["CPUExecutionProvider"]
    if has_cuda and device.type == "cuda":
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
    try:
        session = runtime.InferenceSession(name, providers=providers)
        network = Session(session)
    except Exception as error:  # its errors share no class
        raise ValueError(f"{name} cannot be used: {error}. Export it again.") from error
    if device.type != "cpu" and "CUDAExecutionProvider" not in session.get_providers():
        raise ValueError(
            f"ONNX Runtime cannot run on {device} here. "
            "Install onnxruntime-gpu for CUDA, or pass --device cpu."
        )
    channels, *size = (each if isinstance(each, int) else None for each in network.shape)
    model = LoadedModel(name, network, source=source, device=str(device), channels=channels)
    config = next((x for x in Path(name).parents[:2] if (x / "config.json").is_file()), None)
    if network.is_yolo:
        model = ultralytics.described(model, network.metadata)
    elif config is not None and session.get_inputs()[0].name == "pixel_values":  # Optimum's
        model = from_hugging_face.described(model, str(config), options)
    else:
        require_flags(options, "An ONNX model", "mean", "std")
    if channels and len(options.mean or [0]) not in (1, channels):
        raise ValueError(f"{name} takes {channels} channels. Give --mean one value.")
    is_unsized = model.crop is to_tensor
    if not (size[0] and size[1]):
        require_flags(options, "An ONNX model that takes any size", *["size"] * is_unsized)
    elif options.size and [options.size[0], options.size[-1]] != size:
        raise ValueError(f"{name} takes only the size {size}. Leave out --size.")
    elif is_unsized:
        model = replace(model, crop=scaled_to(size[0], size[1]))
    names = model.class_names or network.mapped_names(options.size or size)
    return replace(model, class_names=names)


class Session(nn.Module):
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
        self.shape = [given.shape[x] for x in ((3, 1, 2) if self._is_channels_last else (1, 2, 3))]
        self._has_sigmoids: bool | None = None
        self.metadata = session.get_modelmeta().custom_metadata_map
        self.is_yolo = self.metadata.keys() >= {"task", "names", "imgsz"}

    def mapped_names(self, size: Sequence[Any]) -> list[str] | None:
        """Those of a model that gives its scores as a map from names."""
        if not any(each.type.startswith("seq(map(string") for each in self._session.get_outputs()):
            return None
        given = (self._input.shape[0], 1), (self.shape[0], 3)
        batch, channels = (fixed if isinstance(fixed, int) else usual for fixed, usual in given)
        outputs = self._outputs(torch.zeros(batch, channels, size[0], size[-1]))
        return next(list(each[0]) for each in outputs if isinstance(each, list))

    def forward(self, images: Tensor) -> Any:
        named = self._run(images)
        first = next(iter(named.values()))
        if self.is_yolo and first.ndim == 3:
            return [ultralytics.detections_in(each, self.metadata) for each in first]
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
        if first.ndim == 3 and first.shape[2] > 1 and "logits" not in named:
            raise ValueError(
                f"The model returns shape {tuple(first.shape)}, as YOLO does for its anchors. "
                "Export it with Ultralytics' metadata, or with boxes, scores and labels."
            )
        # Some exports give the label before the scores.
        scores = tuple(filter(torch.is_floating_point, named.values()))
        return named if "logits" in named else scores

    def _run(self, images: Tensor) -> dict[str, Any]:
        named = {}
        for output, value in zip(self._session.get_outputs(), self._outputs(images), strict=True):
            if isinstance(value, list):
                named[output.name] = torch.tensor([list(each.values()) for each in value])
            elif value.dtype != object:
                named[output.name] = torch.from_numpy(value)
        return named

    def _outputs(self, images: Tensor) -> list[Any]:
        images = images.movedim(1, -1) if self._is_channels_last else images
        batch = np.ascontiguousarray(images.numpy(force=True), TYPES[self._input.type])
        return self._session.run(None, {self._input.name: batch})
