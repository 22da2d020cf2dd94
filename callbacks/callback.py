"""The Lightning callback."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch

from rex_captum import ExplanationSet, REXConfig
from rex_captum.config import checked_config
from rex_captum.drawing import checked_colours
from rex_captum.engine import random_state_kept
from rex_captum.methods import check_preset
from rex_captum.removal import checked_removal

from .figures import completed
from .inputs.batches import split_batch
from .inputs.classifier import Classifier, Settings
from .inputs.feed import Feed
from .inputs.watch import FORWARD_FN_FIX
from .loggers import moment_of
from .presentation import Presentation
from .processes import describe, refuse_sharding
from .run import Run
from .sample import Sample
from .state import Memory

if TYPE_CHECKING or find_spec("lightning") is None:
    _Callback = pytorch_lightning.Callback
else:
    import lightning.pytorch

    class _Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        """Each namespace's Trainer and CLI accept only their own Callback."""


DEFAULT_SAMPLE = 32
# Not a warning, which -W error would turn into the end of the run.
_log = logging.getLogger(__name__)


class REXCallback(_Callback):
    """Explains the model's predictions on a fixed sample of validation images, and logs figures.

    Args:
        num_images: The size of the sample. None explains every image, batch by batch.
        every_n_epochs: Explain on the first validation run, then on every n-th.
        config: The settings of REX.
        forward_fn: `(module, images)` or `(images)` to logits. It gets the batch's images. By
            default the module's `forward` is explained, on what the validation step gives it.
        batch_fn: A batch to `images` or `(images, labels)`, where that is not plain to see.
        prefix: The start of every logged key.
        dirpath: A folder in which to save every explanation set.
        mean: With `std`, the normalisation to undo in pictures.
        std: See `mean`.
        class_names: Names for pictures and saved sets.
        dataloader_idx: The one validation loader to use. By default all are pooled.
        removal: How to remove pixels, as for `REX`. By default they become 0.
        ranking: A preset's name or a function of `(images, targets)`, as for `REX.explain`.

    Attributes:
        explanations: The sample's latest sets.
    """

    def __init__(
        self,
        num_images: int | None = DEFAULT_SAMPLE,
        every_n_epochs: int = 1,
        config: REXConfig | None = None,
        forward_fn: Callable[..., Any] | None = None,
        batch_fn: Callable[[Any], Any] | None = None,
        prefix: str = "rex",
        dirpath: str | Path | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        class_names: Sequence[str] | None = None,
        dataloader_idx: int | None = None,
        removal: str | Callable[..., Any] | None = None,
        ranking: str | Callable[..., Any] | None = None,
    ) -> None:
        size = DEFAULT_SAMPLE if num_images is None else num_images
        for name, value in (("num_images", size), ("every_n_epochs", every_n_epochs)):
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
        colours = (None, None) if mean is None and std is None else checked_colours(mean, std)
        self.num_images, self.every_n_epochs = num_images, every_n_epochs
        self.forward_fn, self.batch_fn, self.dataloader_idx = forward_fn, batch_fn, dataloader_idx
        self.prefix = prefix
        self.explanations: list[ExplanationSet] = []
        if not (ranking is None or callable(ranking)):
            check_preset(ranking)
        self.config = checked_config(config)
        self._settings = Settings(self.config, checked_removal(removal), ranking)
        folder = None if dirpath is None else Path(dirpath).expanduser()
        names = None if class_names is None else list(class_names)
        self._looks = Presentation(prefix, folder, colours[0], colours[1], names)
        self._memory = Memory()
        self._trained = False  # from then on, a failure is reported and not raised
        self._feed: Feed | None = None
        self._sample: Sample | None = None
        self._run: Run | None = None

    @property
    def history(self) -> list[dict[str, Any]]:
        """The stage, epoch, step and figures of every run so far."""
        return self._memory.history

    @property
    def state_key(self) -> str:
        return self._generate_state_key(prefix=self.prefix)

    def state_dict(self) -> dict[str, Any]:
        return self._memory.to_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._memory = Memory.from_state(state_dict)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "predict":
            return
        refuse_sharding(trainer.strategy)
        inherited = getattr(pl_module.forward, "__qualname__", "") == "LightningModule.forward"
        if inherited and self.forward_fn is None:
            raise ValueError(f"{type(pl_module).__name__} has no forward. {FORWARD_FN_FIX}")
        precision = trainer.precision_plugin.forward_context
        classifier = Classifier(pl_module, self.forward_fn, precision, self._settings)
        self._feed, self._sample = Feed(classifier, self.batch_fn), None
        self._trained = False

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._feed = self._sample = self._run = None

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.enable_validation and trainer.is_global_zero:
            _log.warning("REXCallback explains validation images, and this run has none.")

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        unchecked = trainer.num_sanity_val_steps == 0 and self.batch_fn is None
        if unchecked and not self._trained and trainer.enable_validation:
            split_batch(batch)  # with no sanity check, fail now and not after an epoch
        self._trained = True

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        assert self._feed is not None
        self._run = None
        if trainer.sanity_checking:
            return
        if trainer.state.fn == "fit":
            self._memory.runs += 1
            if (self._memory.runs - 1) % self.every_n_epochs:
                return
        if self.num_images is None or self._sample is None or not self._sample.is_settled:
            self._sample = Sample(self.num_images or DEFAULT_SAMPLE, self._memory.sample)
        self._run = Run(trainer, self._feed.classifier, self._sample, self._looks)
        with self._guarded(pl_module):
            self._run.begin(audits=self.num_images is None)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        assert self._feed is not None
        to_check = trainer.sanity_checking and dataloader_idx not in self._feed.sources
        to_take = self._run is not None and self._run.wants_images
        if (to_check or to_take) and self.dataloader_idx in (None, dataloader_idx):
            with self._guarded(pl_module, fatal=not self._trained):
                step = "test_step" if trainer.testing else "validation_step"
                self._feed.open(batch, dataloader_idx, step)

    def on_validation_batch_end(
        self,
        trainer: Any,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._feed is None or not self._feed.is_open:
            return
        with self._guarded(pl_module, fatal=not self._trained):
            images, labels = self._feed.take(dataloader_idx)
            self._looks.check(len(images[0]), self._feed.classifier.classes)
        if self._run is not None and self._run.wants_images:
            with self._guarded(pl_module):
                self._run.scope.take(images, labels, dataloader_idx)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        # Monitors need every key in every run, so a skipped or failed one repeats the last.
        figures = completed(self.history[-1] if self.history else {})
        run = self._run
        if run is None:
            for name, value in figures.items():
                trainer.callback_metrics.setdefault(f"{self.prefix}/{name}", torch.tensor(value))
            return

        with self._guarded(pl_module):
            figures |= run.finish(self._memory)
            self.explanations = list(run.sets.values())
            self._memory.remember(run.sets)
        self._run = None
        if trainer.state.fn == "fit" and run.sample.is_settled:
            self._memory.sample = [each.id for each in run.sample.candidates]
        figures["failed"] = float(run.failure is not None)
        self.history.append(moment_of(trainer) | figures)
        if run.failure is not None and trainer.is_global_zero:
            _log.warning("REXCallback failed, and repeats its last figures. %s", run.failure)
        pl_module.log_dict(
            {f"{self.prefix}/{name}": value for name, value in figures.items()},
            sync_dist=True,
            reduce_fx="max",  # of equal values, which a mean would round
        )

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    @contextmanager
    def _guarded(self, pl_module: Any, fatal: bool = False) -> Iterator[None]:
        """Keeps the random state, counts the time, and notes a failure unless it is fatal."""
        run, start = self._run, time.perf_counter()
        try:
            with random_state_kept(pl_module.device):
                yield
        except Exception as error:
            if fatal or run is None:
                raise
            run.failure = describe(error)
        if run is not None:
            run.seconds += time.perf_counter() - start
