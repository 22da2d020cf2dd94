"""torchvision's classifiers and detectors."""

from dataclasses import dataclass, replace
from typing import Any

from PIL import Image
from torch import Tensor, nn

from .base import LoadedModel, ModelOptions, to_tensor

# Their pretrained forms rescale the input, and have extra heads that only training uses.
AUXILIARY_HEADS = {"inception_v3": ("AuxLogits.",), "googlenet": ("aux1.", "aux2.")}
WITHOUT_EPSILON = [
    f"{x}_resnet50_fpn" for x in ("fasterrcnn", "keypointrcnn", "maskrcnn", "retinanet")
]


def load(name: str, options: ModelOptions, classes: dict[str, int]) -> LoadedModel:
    from torchvision import models, transforms

    is_detector = name in models.list_models(models.detection)
    if not (is_detector or name in models.list_models(models)):
        raise ValueError(
            f"torchvision has no classifier named {name!r}, and no such detector. "
            "torchvision.models.list_models() gives the names, such as resnet18."
        )
    weights = models.get_model_weights(name).DEFAULT
    preset, pretrained = weights.transforms(), options.weights is None
    names = weights.meta["categories"] if pretrained else None
    spec = source = f"torchvision:{name}"
    # What torchvision sets only when it loads the weights itself.
    arguments: dict[str, Any] = dict(classes, weights=weights if pretrained else None)
    if is_detector:  # which scales and normalises its images itself
        detector: Any = _built(name, arguments | {"weights_backbone": None})
        if name in WITHOUT_EPSILON:
            detector.register_load_state_dict_post_hook(_drop_epsilon)
        whole = _Whole(detector.transform.max_size)
        return LoadedModel(spec, detector, whole, (0, 0, 0), (1, 1, 1), names, source)
    if not pretrained and name in AUXILIARY_HEADS:
        arguments |= {"transform_input": True, "aux_logits": False, "init_weights": False}
        source += " with transform_input"
    if not pretrained and name.startswith("vit_"):
        arguments["image_size"] = (options.size or preset.crop_size)[0]
    resize = transforms.Resize(preset.resize_size, preset.interpolation)
    centre, unused = transforms.CenterCrop(preset.crop_size), AUXILIARY_HEADS.get(name, ())
    crop = transforms.Compose([resize, centre, transforms.ToTensor()])
    model = LoadedModel(spec, _built(name, arguments), crop, preset.mean, preset.std, names, source)
    return replace(model, adapted=lambda old: {x: old[x] for x in old if not x.startswith(unused)})


def _drop_epsilon(detector: nn.Module, _: object) -> None:
    """As in the pretrained form, whose batch norms are frozen: they have counted no batch."""
    for each in detector.modules():
        if isinstance(each, nn.BatchNorm2d) and not each.num_batches_tracked:
            each.eps = 1e-30  # torch refuses 0


def _built(name: str, arguments: dict[str, Any]) -> nn.Module:
    from torchvision import models

    try:
        return models.get_model(name, **arguments)
    except OSError as error:
        raise OSError(
            f"Could not download the weights of {name}: {error}. "
            "Check the connection, or pass a file with --weights."
        ) from error


@dataclass(frozen=True)
class _Whole:
    """The whole photo, at no more than the size that the detector would scale it to."""

    longest: int

    def __call__(self, image: Image.Image) -> Tensor:
        image = image.copy()
        image.thumbnail((self.longest, self.longest), Image.Resampling.BILINEAR)
        return to_tensor(image)
