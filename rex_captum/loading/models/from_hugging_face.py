"""Hugging Face's classifiers and detectors, from the hub or a folder. None of their code is run."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from .base import LoadedModel, ModelOptions, optional, require_flags

SAFE = {"trust_remote_code": False}


def load(name: str, options: ModelOptions, classes: dict[str, int]) -> LoadedModel:
    transformers = optional("transformers", "hf")
    transformers.logging.set_verbosity_error()  # what matters of its advice is checked below
    try:
        config = transformers.AutoConfig.from_pretrained(name, **SAFE)
        kind = "ObjectDetection" if _detects(config) else "ImageClassification"
        if classes:
            config.num_labels = classes["num_classes"]
        load_from = getattr(transformers, f"AutoModelFor{kind}").from_pretrained
        asked = {"output_loading_info": True, "ignore_mismatched_sizes": bool(classes)}
        network, loaded = load_from(name, config=config, **asked, **SAFE)
    except (ImportError, OSError, ValueError) as error:
        raise ValueError(
            f"Could not load {name} as a Hugging Face image classifier or detector. It needs "
            "config.json and its weights. For a model with code of its "
            f"own, use FILE.py:FUNCTION. ({str(error).splitlines()[0]})"
        ) from error
    if (missing := sorted(loaded["missing_keys"])) and options.weights is None:
        raise ValueError(
            f"{name} has no weights for {missing[:3]}, so they would be random. It may be a bare "
            "backbone. Name a model that was trained to classify or detect, or pass --weights."
        )

    def adapted(state: dict[str, Any]) -> dict[str, Any]:
        """transformers saves under other keys than its modules have, and renames as it loads."""
        if state.keys() == network.state_dict().keys():
            return state
        options = {"config": config, "state_dict": dict(state), "output_loading_info": True}
        filled, report = type(network).from_pretrained(None, **options)
        return state if report["missing_keys"] or report["unexpected_keys"] else filled.state_dict()

    bare = LoadedModel(options.model, network.float(), source="hf", adapted=adapted)
    return described(bare, name, options, config)


def described(
    model: LoadedModel, name: str, options: ModelOptions, config: Any = None
) -> LoadedModel:
    """With what the config and the processor of that name say."""
    transformers = optional("transformers", "hf")
    config = config or transformers.AutoConfig.from_pretrained(name, **SAFE)
    names = [config.id2label.get(at, f"class {at}") for at in range(max(config.id2label) + 1)]
    if len(names) == 1 and not _detects(config):  # one logit decides between two classes
        names = ["class 0", "class 1"] if names == ["LABEL_0"] else [f"not {names[0]}", names[0]]
    model = replace(
        model,
        class_names=names,
        is_multilabel=config.problem_type == "multi_label_classification" and config.num_labels > 1,
        origins=dict.fromkeys(["class_names", "outputs"], "config.json"),
    )
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, **SAFE)
    except OSError:
        require_flags(options, f"{name}, with no preprocessor_config.json,", "size", "mean", "std")
        return model
    # Measured, since each kind of processor has its own words for it.
    raw = _Processed(processor, (0,), (1,))
    black, white, red = (
        raw(Image.new("RGB", (64, 64), x)).flatten(1).median(1).values
        for x in ("black", "white", "red")
    )
    is_bgr = bool((red - black).argmax() == 2)
    mean, std = (
        tuple(round(x, 4) for x in each.tolist())[:: -1 if is_bgr else 1]
        for each in (black / (black - white), 1 / (white - black))
    )
    origins = model.origins | dict.fromkeys(["size", "channels", "mean", "std"], "its processor")
    crop = _Processed(processor, mean, std, is_bgr)
    return replace(model, crop=crop, mean=mean, std=std, is_bgr=is_bgr, origins=origins)


def _detects(config: Any) -> bool:
    return any(each.endswith("ForObjectDetection") for each in config.architectures or ())


@dataclass(frozen=True, eq=False)
class _Processed:
    """All that the model's own processor does, with its normalisation taken off again."""

    processor: Any
    mean: tuple[float, ...]
    std: tuple[float, ...]
    is_bgr: bool = False

    def __call__(self, image: Image.Image) -> Tensor:
        processed = self.processor(image.convert("RGB"), return_tensors="pt")
        pixels = processed["pixel_values"][0]
        if "pixel_mask" in processed:  # the model would see the padding, and stretch boxes over it
            is_photo = processed["pixel_mask"][0].bool()
            pixels = pixels[:, is_photo.any(1)][..., is_photo.any(0)]
        mean, std = (torch.tensor(each).view(-1, 1, 1) for each in (self.mean, self.std))
        return (pixels.flip(0) if self.is_bgr else pixels).float() * std + mean

    def __str__(self) -> str:
        """For the fingerprint. The model's answers on made-up images cover the rest."""
        return str(tuple(self(Image.new("RGB", (320, 240))).shape))
