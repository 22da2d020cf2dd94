"""Chooses each class's images, explains them, and groups their explanations."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import torch
from tqdm.auto import tqdm

from .concepts import FEWEST_IMAGES, PER_CLASS, Concepts, group_classes, with_mistakes
from .config import REXConfig, checked_count
from .engine import REFERENCE_IMAGES, checked_once, random_state_kept, resized
from .loading.datasets import Example
from .methods import REX
from .normalisation import Channels
from .results import ExplanationSet
from .shortcuts import DataSource, Source

BUDGET = 480  # images searched, where no classes are named
CANDIDATES = 4  # for each image searched, so that a class's mistakes come to light
OVER_BUDGET = f"the budget is {BUDGET} images. Name them in classes="
NOT_GIVEN = f"the model gives it to under {FEWEST_IMAGES} of the images"


def find_concepts(
    model: Callable[..., Any],
    images: Any,
    config: REXConfig | None = None,
    *,
    classes: Sequence[int] | None = None,
    per_class: int = PER_CLASS,
    class_names: Sequence[str] | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    subjects: Any = None,
    device: torch.device | str | None = None,
) -> Concepts:
    """What each class rests on: its explanations, grouped by their look.

    Args:
        model: A classifier, as for `REX`.
        images: A tensor (N, C, H, W), a Dataset or a DataLoader, of images as the model takes
            them. Labels, if they have any, tell the mistakes.
        classes: Their numbers. By default the commonest, up to 480 searched images in all.
        per_class: How many of the images that get a class are searched.
        class_names: For sentences and pictures.
        mean: With `std`, the images' normalisation. By default it is guessed.
        subjects: False keeps DINOv2 out, so that plain colour and texture serve.
        device: Where the model wants its images. By default that of its weights, or of `images`.
    """
    if (checked_count("per_class", per_class) or 0) < FEWEST_IMAGES:
        raise ValueError(f"per_class must be {FEWEST_IMAGES} or more, not {per_class}.")
    wanted = None if classes is None else _checked_classes(classes)
    source = DataSource(model, images, config, class_names, mean, std, subjects, None, device)
    with random_state_kept(source.device), checked_once():
        room = max(BUDGET // per_class, 1)
        given = _by_prediction(source, wanted, room, CANDIDATES * per_class)
        if wanted is None:
            labelled = {each.label for some in given.values() for each in some}
            known = given.keys() | {label for label in labelled if label is not None}
            candidates = sorted(known, key=lambda target: (-len(given[target]), target))
        else:
            candidates = wanted
        enough = [target for target in candidates if len(given[target]) >= FEWEST_IMAGES]
        targets = sorted(enough[:room]) if wanted is None else enough
        reference = [image for _, image in source.read(source.drawn(REFERENCE_IMAGES))]
        chosen = {
            x: with_mistakes(given[x], lambda one: one.is_mistake, per_class) for x in targets
        }
        explained = (
            list(_explained(source, chosen[target], target, reference))
            for target in tqdm(targets, "Concepts", unit="class", leave=False, disable=None)
        )
        looks = source.subjects.looks
        concepts = group_classes(explained, looks, source.normalisation, source.device)
    for target in candidates:
        if target not in targets:
            reason = OVER_BUDGET if target in enough else NOT_GIVEN
            concepts.left_out.setdefault(reason, []).append(source.name_of(target))
    return concepts


def _checked_classes(classes: Any) -> list[int]:
    classes = classes.tolist() if hasattr(classes, "tolist") else classes
    is_list = isinstance(classes, Sequence | set) and len(classes) > 0
    if not (is_list and all(isinstance(each, Integral) and int(each) >= 0 for each in classes)):
        raise TypeError(f"classes must be a list of class numbers, not {classes!r:.60}.")
    return list(dict.fromkeys(map(int, classes)))


def _by_prediction(
    source: Source, wanted: list[int] | None, room: int, enough: int
) -> dict[int, list[Example]]:
    """In a random order. The images are read until the classes to be searched have enough."""
    given: dict[int, list[Example]] = defaultdict(list)
    keys = source.drawn(len(source.keys))
    with tqdm(desc="Classifying", total=len(keys), leave=False, delay=2, disable=None) as bar:
        for examples, _ in source.classified(keys):
            _check_classes(source, wanted or [])
            for each in examples:
                given[each.class_by(labels=False)].append(each)
            bar.update(len(examples))
            full = sum(len(given[target]) >= enough for target in wanted or list(given))
            if full >= (len(wanted) if wanted else min(room, source.classes)):
                break
    if not source.classes:
        raise ValueError("There are no images. Pass at least a few of each class.")
    return given


def _check_classes(source: Source, wanted: list[int]) -> None:
    if unknown := [target for target in wanted if target >= source.classes]:
        raise ValueError(
            f"classes has {unknown[0]}, but the model's classes are 0 to {source.classes - 1}."
        )
    if 0 < len(source.names) < source.classes:
        raise ValueError(
            f"class_names has {len(source.names)} names, but the model has {source.classes} "
            "classes. Give one for each."
        )


def _explained(
    source: Source, examples: Sequence[Example], target: int, reference: Sequence[torch.Tensor]
) -> Iterator[tuple[int | None, ExplanationSet]]:
    labels = {each.key: each.label for each in examples}
    for some, images in source.batches(list(labels)):
        others = torch.stack([resized(each, images.shape[2:]) for each in reference])
        rex = REX(source.model, source.config, reference=others.movedim(1, source.axis))
        sets = rex.explain(images.movedim(1, source.axis).to(source.device), target=target)
        for example, found in zip(some, sets, strict=True):
            yield example.index, found.named(example.file, labels[example.key], source.names)
