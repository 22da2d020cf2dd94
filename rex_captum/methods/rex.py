"""REX as a Captum attribution method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..behavior import Behavior, require_verdict
from ..config import REXConfig
from ..engine.fills import MANY_CLASSES, REFERENCE_IMAGES, choose_fills
from ..engine.masking import Masker
from ..engine.oracle import Oracle
from ..engine.tensors import only
from ..removal import Constant, Removal
from ..results import ExplanationSet, Sets, Verification
from ..search import algorithm
from ..search.judge import NO_DONORS, Donors, Ledger
from ..search.rounds import Search
from ..search.rule import Terms, terms_of
from ..search.scripted import Scripted, UserSearch
from ..search.strategy import Floodlights, Strategy
from ..targets import Box, Target
from ..targets.anything import AllBoxes
from ..targets.boxes import THRESHOLD, boxes_in
from .arguments import checked_reference
from .base import Method, provenance
from .call import Call, open_oracle, search_all
from .given_maps import given_maps
from .verification import completed_by_sets, verify_masks


class Predictions(NamedTuple):
    """What the model says of whole images.

    Attributes:
        targets: What `explain` would explain for each.
        scores: The model's scores, (N, outputs), on the CPU.
        classes: How many names the model's answers need.
        precision: As on a set.
        probabilities: Those of the competing classes, (N, classes), on the CPU.
    """

    targets: list[Target]
    scores: Tensor
    classes: int
    precision: str
    probabilities: Tensor


class REX(Method):
    """Ranks pixels by causal responsibility, and finds regions that each keep the label alone.

    Args:
        forward_func: Any callable from a batch of images to logits or probabilities: alone,
            first in a tuple, or as a Hugging Face output. It runs in eval mode.
        config: The settings. The defaults suit most classifiers.
        removal: How to remove pixels, in place of `baselines`. See `rex_captum.removal`.
        behavior: What must stay positive, in place of the target's lead over the other classes.
        search: A search in place of the floodlights. See docs/parts.md.
        reference: Other images like those to explain, of several classes. `explain` measures its
            fills on them, and tests its finds on them for luck. By default those are the call's
            own images, if it has eight. With fewer, or with False, content is made up.
        fills: By class, fills that were measured earlier and are to be kept.
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        config: REXConfig | None = None,
        *,
        removal: Removal | str | None = None,
        behavior: Behavior | None = None,
        search: UserSearch | None = None,
        reference: Tensor | Literal[False] | None = None,
        fills: Mapping[int, float] | None = None,
    ) -> None:
        super().__init__(forward_func, config, removal)
        if behavior is not None:
            require_verdict(behavior, "REX")
        self.behavior = behavior
        self.search, self.reference, self.fills = search, reference, {} if fills is None else fills

    @classmethod
    def get_name(cls) -> str:
        return "REX"

    def explain(
        self,
        inputs: Tensor | tuple[Tensor],
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Tensor | tuple[Tensor] | None = None,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
        *,
        ranking: Any = None,
    ) -> Sets:
        """A set of explanations for each image. The other arguments are those of `attribute`.

        Args:
            ranking: Replaces the ranking phase: a preset's name, a map shaped like `inputs` with
                or without channels, or a function from (images, targets) to such a map.
        """
        call = Call(
            inputs,
            baselines,
            target,
            additional_forward_args,
            feature_mask,
            perturbations_per_eval,
            show_progress,
        )
        return self._explain(call, ranking)

    def explain_each(
        self,
        inputs: Tensor | tuple[Tensor],
        targets: Sequence[Sequence[Target | int]],
        baselines: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Tensor | tuple[Tensor] | None = None,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
        *,
        ranking: Any = None,
    ) -> list[Sets]:
        """For each image, a set for each of its targets. They share the passes that they can.

        Args:
            targets: For each image, any number of targets. All are of one kind.
        """
        call = Call(
            inputs,
            baselines,
            None,
            additional_forward_args,
            feature_mask,
            perturbations_per_eval,
            show_progress,
        ).for_each(targets)
        if ranking is not None and not (isinstance(ranking, str) or callable(ranking)):
            maps = torch.as_tensor(only(ranking, "ranking"))
            ranking = maps[list(call.sources or ())] if len(maps) == len(targets) else maps
        sets = iter(self._explain(call, ranking) if call.sources else ())
        return [Sets(islice(sets, len(some))) for some in targets]

    def explain_detections(
        self,
        inputs: Tensor | tuple[Tensor],
        baselines: Any = None,
        additional_forward_args: Any = None,
        *,
        threshold: float = THRESHOLD,
        max_boxes: int | None = None,
        **options: Any,
    ) -> list[Sets]:
        """For each image, a set for each box that a detector gives it, surest first.

        Args:
            threshold: The score that a box must exceed, on the whole image and under a mask.
            max_boxes: The most to explain in one image.
            options: The other arguments of `explain_each`.
        """
        if not (max_boxes is None or (isinstance(max_boxes, int) and max_boxes > 0)):
            raise ValueError(f"max_boxes must be None or at least 1, not {max_boxes!r}.")
        found = self.detect(inputs, additional_forward_args, threshold)
        boxes = [some[:max_boxes] for some in found]
        return self.explain_each(inputs, boxes, baselines, additional_forward_args, **options)

    def detect(
        self,
        inputs: Tensor | tuple[Tensor],
        additional_forward_args: Any = None,
        threshold: float = THRESHOLD,
    ) -> list[list[Box]]:
        """For each image, a detector's boxes that score over the threshold, surest first."""
        if not 0 < threshold < 1:
            raise ValueError(f"threshold must be a score between 0 and 1, not {threshold!r}.")
        call = Call(inputs, target=AllBoxes(0), additional_forward_args=additional_forward_args)
        with open_oracle(self.forward_func, self.config, call, reads_blank=False) as oracle:
            return [boxes_in(each, threshold) for each in _on_host(oracle.whole_scores)]

    def verify(
        self,
        inputs: Tensor | tuple[Tensor],
        masks: Any,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        perturbations_per_eval: int | None = None,
    ) -> list[Verification]:
        """Tests masks by the rule and the removal of `explain`, whose arguments these are.

        Args:
            masks: For each image, one bool mask of the pixels to keep, a stack of them, or an
                `ExplanationSet`. A set brings its target and its fill, unless you give others.
        """
        call = Call(
            inputs, baselines, target, additional_forward_args, None, perturbations_per_eval
        )
        call, masks = completed_by_sets(call, masks, self.removal, self.config.channel_axis or 1)
        with self._open_filled(call) as (oracle, _):
            return verify_masks(oracle, masks, partial(self._terms, oracle))

    def predict(
        self, inputs: Tensor | tuple[Tensor], additional_forward_args: Any = None
    ) -> Predictions:
        """The model's answers as REX reads them. It checks the model as `explain` does."""
        call = Call(inputs, additional_forward_args=additional_forward_args)
        with open_oracle(self.forward_func, self.config, call, reads_blank=False) as oracle:
            reader, scores = oracle.reader, oracle.whole_scores
        logits, _ = reader.logits(scores, torch.arange(len(scores), device=scores.device))
        classes = scores.shape[1] if self.config.multilabel else reader.classes
        return Predictions(
            list(reader.targets),
            _on_host(scores),
            classes,
            oracle.precision,
            logits.softmax(1).cpu(),
        )

    def _explain(self, call: Call, ranking: Any) -> Sets:
        with self._open_filled(call) as (oracle, donors):
            superpixels, config = oracle.superpixels, self.config
            removal_given = not self._measures(call)
            maps, spent = given_maps(ranking, oracle, call, config, removal_given)
            strategy: Strategy = Scripted(self.search) if self.search else Floodlights(config)

            def start(image: int, ledger: Ledger) -> Search[algorithm.Outcome]:
                given = None if maps is None else superpixels.to_cells(maps[image].numpy(), image)
                terms, areas = self._terms(oracle, image), superpixels.areas(image)
                return algorithm.explain(
                    ledger, terms, areas, given, config, strategy, donors[image]
                )

            # Copied once, since a copy for each image would wait for the device each time.
            images = _on_host(oracle.images)
            fill = None if oracle.masker.fill is None else _on_host(oracle.masker.fill)
            fill = None if fill is None else fill.expand(len(images), *fill.shape[1:])
            sets = {}
            for image, ledger, outcome in search_all(oracle, start, call.show_progress, spent):
                masks = superpixels.to_pixels(superpixels.grid.to_array(outcome.regions), image)
                landscape = superpixels.to_pixels(outcome.landscape.astype("f4").ravel(), image)
                confidences = [ledger.readings[region].confidence for region in outcome.regions]
                sets[image] = ExplanationSet(
                    masks=masks,
                    confidences=torch.tensor(confidences, dtype=torch.float32),
                    responsibility=landscape if maps is None else _own(maps[image]),
                    target=oracle.reader.targets[image].index,
                    goal=oracle.reader.targets[image],
                    confidence=ledger.whole.confidence,
                    status=outcome.status,
                    passes=ledger.passes,
                    config=config,
                    image=_own(images[image]),
                    fill=_seen(oracle, image, masks) if fill is None else _own(fill[image, None]),
                    precision=oracle.precision,
                    origin=provenance(self.removal, self._measures(call), ranking),
                )
        return Sets(sets[image] for image in range(len(sets)))

    def _measures(self, call: Call) -> bool:
        return self.removal is None and call.baselines is None and self.config.baseline is None

    @contextmanager
    def _open_filled(self, call: Call) -> Iterator[tuple[Oracle, list[Donors]]]:
        """With measured fills, unless something else is to replace removed pixels."""
        with self._open(call) as oracle:
            if not self._measures(call) or oracle.reader.classes >= MANY_CLASSES:
                yield oracle, [NO_DONORS] * len(oracle.images)
                return
            images, seed, given = oracle.images, oracle.masker.seed, self.reference
            distinct = list(
                {
                    source: row for row, source in enumerate(call.sources or range(len(images)))
                }.values()
            )
            axis, reference = oracle.runner.model.channel_axis, None
            if given is None and len(distinct) >= REFERENCE_IMAGES // 2:
                given = images[distinct].movedim(1, axis)
            if given is not None and given is not False:
                reference = checked_reference(given, images, axis, REFERENCE_IMAGES, seed)
            choices = choose_fills(oracle, reference, self.fills)
            fills = [each.fill for each in choices]
            flat = images.new_tensor(fills).view(-1, *[1] * (images.ndim - 1))
            filled = oracle.refilled(
                Masker(images, Constant(flat), seed), [each.donors for each in choices]
            )
            yield filled, [Donors(len(each.donors), each.lucky) for each in choices]

    def _terms(self, oracle: Oracle, image: int) -> Terms:
        whole, blank = oracle.ends[image]
        return terms_of(whole, blank, oracle.reader.contest, self.config)

    def _open(self, call: Call) -> AbstractContextManager[Oracle]:
        return open_oracle(
            self.forward_func, self.config, call, self.removal, verdict=self.behavior
        )

    def _cell_values(self, oracle: Oracle, show_progress: bool) -> Iterator[tuple[int, np.ndarray]]:
        def start(image: int, ledger: Ledger) -> Search[np.ndarray]:
            return algorithm.attribute(ledger, self._terms(oracle, image), self.config)

        for image, _, landscape in search_all(oracle, start, show_progress):
            yield image, landscape


def _seen(oracle: Oracle, image: int, masks: Tensor) -> Tensor:
    """What the model saw, where the removal depends on the mask."""
    if not len(masks):
        return _own(_on_host(oracle.images[:0]))
    rows = torch.full((len(masks),), image, device=oracle.images.device)
    return _on_host(oracle.masker(rows, masks[:, None].to(oracle.images)))


def _own(view: Tensor) -> Tensor:
    """A view would keep its whole batch alive, and carry it into every pickle."""
    return view.clone(memory_format=torch.contiguous_format)


def _on_host(tensor: Tensor) -> Tensor:
    """In a precision that NumPy has."""
    return tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32))
