"""REX as a Captum attribution method."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..behavior import Behavior, require_verdict
from ..config import REXConfig
from ..engine.fills import MANY_CLASSES, REFERENCE_IMAGES, Filled, Fills
from ..engine.oracle import Blanks, Oracle
from ..engine.tensors import on_host, only
from ..removal import Removal
from ..results import Sets, Verification
from ..search import algorithm
from ..search.judge import Ledger
from ..search.rounds import Search
from ..search.rule import Terms, terms_of
from ..search.scripted import Scripted, UserSearch
from ..search.strategy import Floodlights, Strategy
from ..targets import Box, Target
from ..targets.anything import AllBoxes
from ..targets.boxes import THRESHOLD, boxes_in
from .arguments import checked_earlier, checked_reference
from .base import Method, provenance
from .call import Call, open_oracle, search_all
from .given_maps import given_maps
from .searches import Earlier, Searches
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
        earlier: Sequence[Earlier | None] | None = None,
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
        call = Call(
            inputs,
            baselines,
            target,
            additional_forward_args,
            feature_mask,
            perturbations_per_eval,
            show_progress,
        )
        return self._explain(call, ranking, earlier, allowance)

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
        with self._open(call, "shared") as unfilled:
            (oracle, _), _ = self._filled(unfilled, call)
            return verify_masks(oracle, masks, partial(self._terms, oracle))

    def predict(
        self, inputs: Tensor | tuple[Tensor], additional_forward_args: Any = None
    ) -> Predictions:
        """The model's answers as REX reads them. It checks the model as `explain` does."""
        call = Call(inputs, additional_forward_args=additional_forward_args)
        with open_oracle(self.forward_func, self.config, call, blanks="none") as oracle:
            reader, scores = oracle.reader, oracle.whole_scores
        logits, _ = reader.logits(scores, torch.arange(len(scores), device=scores.device))
        classes = scores.shape[1] if self.config.multilabel else reader.classes
        return Predictions(
            list(reader.targets),
            on_host(scores),
            classes,
            oracle.precision,
            logits.softmax(1).cpu(),
        )

    def _explain(
        self, call: Call, ranking: Any, earlier: Any = None, allowance: int | None = None
    ) -> Sets:
        if not (allowance is None or (isinstance(allowance, int) and allowance > 0)):
            raise ValueError(f"allowance must be None or at least 1, not {allowance!r}.")
        config, measures = self.config, self._measures(call)
        with self._open(call) as oracle:
            earlier = checked_earlier(earlier, oracle.images)
            filled, fills = self._filled(oracle, call)
            maps, spent = given_maps(ranking, filled.oracle, call, config, not measures)
            strategy: Strategy = Scripted(self.search) if self.search else Floodlights(config)
            origin = provenance(self.removal, measures, ranking)
            searches = Searches(
                config,
                strategy,
                self._terms,
                maps,
                earlier,
                origin,
                call.show_progress,
                allowance or math.inf,
            )
            return Sets(searches.run(filled, fills, spent))

    def _measures(self, call: Call) -> bool:
        return self.removal is None and call.baselines is None and self.config.baseline is None

    def _filled(self, oracle: Oracle, call: Call) -> tuple[Filled, Fills | None]:
        """With measured fills, unless something else is to replace removed pixels."""
        if not self._measures(call) or oracle.reader.classes >= MANY_CLASSES:
            return Filled(oracle, {}), None
        images, seed, given = oracle.images, oracle.masker.seed, self.reference
        distinct = {source: row for row, source in enumerate(call.sources or range(len(images)))}
        axis, reference = oracle.runner.model.channel_axis, None
        if given is None and len(distinct) >= REFERENCE_IMAGES // 2:
            given = images[list(distinct.values())].movedim(1, axis)
        if given is not None and given is not False:
            reference = checked_reference(given, images, axis, REFERENCE_IMAGES, seed)
        fills = Fills(oracle, reference)
        return fills.first(self.fills), fills

    def _terms(self, oracle: Oracle, image: int) -> Terms:
        whole, blank = oracle.ends[image]
        return terms_of(whole, blank, oracle.reader.contest, self.config)

    def _open(self, call: Call, blanks: Blanks = "each") -> AbstractContextManager[Oracle]:
        return open_oracle(
            self.forward_func, self.config, call, self.removal, verdict=self.behavior, blanks=blanks
        )

    def _cell_values(self, oracle: Oracle, show_progress: bool) -> Iterator[tuple[int, np.ndarray]]:
        def start(image: int, ledger: Ledger) -> Search[np.ndarray]:
            return algorithm.attribute(ledger, self._terms(oracle, image), self.config)

        for image, _, landscape in search_all(oracle, start, show_progress):
            yield image, landscape
