"""REX as a Captum attribution method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..behavior import Behavior, require_verdict
from ..config import REXConfig, checked_count
from ..engine.fills import FEWEST_IMAGES, MANY_CLASSES, Fills
from ..engine.oracle import Blanks, Oracle
from ..engine.tensors import on_host
from ..removal import Removal
from ..results import ExplanationSet, Sets, Verification
from ..search import algorithm
from ..search.judge import Ledger, Search
from ..search.scripted import UserSearch
from ..targets import Box, Target
from ..targets.boxes import THRESHOLD, boxes_in
from .arguments import checked_earlier, checked_reference
from .base import Method
from .call import Call, open_oracle, search_all
from .given_maps import given_maps
from .searches import Searches, provenance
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
        fills: By class, fills that were measured earlier. Each stays unless it leans to its class.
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
        fills: Mapping[int, float | None] | None = None,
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
        earlier: Sequence[ExplanationSet | None] | None = None,
        allowance: int | None = None,
    ) -> Sets:
        """A set of explanations for each image. The other arguments are those of `attribute`.

        Args:
            ranking: Replaces the ranking phase: a preset's name, a map shaped like `inputs` with
                or without channels, or a function from (images, targets) to such a map.
            earlier: For each image, None or its set from an earlier state of the model. Those of
                its masks that still pass are kept, and the search looks at the rest.
            allowance: After so many passes, an image's search stops once it has an explanation.
        """
        options = additional_forward_args, feature_mask, perturbations_per_eval, show_progress
        allowance = checked_count("allowance", allowance)
        return self._explain(Call(inputs, baselines, target, *options, ranking, earlier, allowance))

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
        options = additional_forward_args, feature_mask, perturbations_per_eval, show_progress
        call = Call(inputs, baselines, None, *options, ranking).for_each(targets)
        sets = iter(self._explain(call) if call.sources else ())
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
        max_boxes = checked_count("max_boxes", max_boxes)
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
        call = Call(inputs, None, Box((0, 0, 1, 1), 0), additional_forward_args)  # any will do
        with open_oracle(self.forward_func, self.config, call, blanks="none") as oracle:
            return [boxes_in(each, threshold) for each in on_host(oracle.whole_scores)]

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
        with self._open(call, "shared") as oracle:
            fills = self._fills(oracle, call)
            return verify_masks(fills.first(self.fills) if fills else oracle, masks)

    def predict(
        self, inputs: Tensor | tuple[Tensor], additional_forward_args: Any = None
    ) -> Predictions:
        """The model's answers as REX reads them. It checks the model as `explain` does."""
        call = Call(inputs, additional_forward_args=additional_forward_args)
        with open_oracle(self.forward_func, self.config, call, blanks="none") as oracle:
            reader, scores = oracle.reader, oracle.whole_scores
        logits, _ = reader.logits(scores, torch.arange(len(scores), device=scores.device))
        classes = scores.shape[1] if self.config.multilabel else reader.classes
        facts = classes, oracle.precision, logits.softmax(1).cpu()
        return Predictions(list(reader.targets), on_host(scores), *facts)

    def _explain(self, call: Call) -> Sets:
        measures = self._measures(call)
        with self._open(call) as oracle:
            call = replace(call, earlier=checked_earlier(call.earlier, oracle.images))
            fills = self._fills(oracle, call)
            oracle = fills.first(self.fills) if fills else oracle
            maps, spent = given_maps(oracle, call, removal_given=not measures)
            origin = provenance(self.removal, measures, call.ranking)
            return Searches(oracle, call, self.search, maps, origin).run(fills, spent)

    def _measures(self, call: Call) -> bool:
        return self.removal is None and call.baselines is None and self.config.baseline is None

    def _fills(self, oracle: Oracle, call: Call) -> Fills | None:
        """What measures them, unless something else is to replace removed pixels."""
        if not self._measures(call) or oracle.reader.classes >= MANY_CLASSES:
            return None
        images, axis, given = oracle.images, oracle.runner.model.channel_axis, self.reference
        distinct = {source: row for row, source in enumerate(call.sources or range(len(images)))}
        if given is None and len(distinct) >= FEWEST_IMAGES:
            given = images[list(distinct.values())].movedim(1, axis)
        if given is None or given is False:
            return Fills(oracle, None)
        seed = oracle.masker.seed
        return Fills(oracle, checked_reference(given, images, axis, seed))

    def _open(self, call: Call, blanks: Blanks = "each") -> AbstractContextManager[Oracle]:
        return open_oracle(
            self.forward_func, self.config, call, self.removal, verdict=self.behavior, blanks=blanks
        )

    def _cell_values(self, oracle: Oracle, show_progress: bool) -> Iterator[tuple[int, np.ndarray]]:
        def start(image: int, ledger: Ledger) -> Search[np.ndarray]:
            return algorithm.attribute(ledger, oracle.terms(image), self.config)

        spent = dict.fromkeys(range(len(oracle.images)), 0)
        for image, _, landscape in search_all(oracle, start, show_progress, spent):
            yield image, landscape
