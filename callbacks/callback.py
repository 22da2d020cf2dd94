"""The Lightning callback."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch

from rex_captum import ExplanationSet, Findings, REXConfig
from rex_captum.config import checked_config
from rex_captum.drawing import checked_colours
from rex_captum.engine import random_state_kept
from rex_captum.loading.batches import AmbiguousBatch, split_batch
from rex_captum.methods import check_preset
from rex_captum.removal import checked_removal
from rex_captum.shortcuts import MOST_IMAGES, checked_changes, checked_subjects

from .explaining import is_last_run
from .figures import completed
from .inputs.agreement import FORWARD_FN_FIX
from .inputs.classifier import Classifier
from .inputs.recorder import Recorder
from .options import DEFAULT_SAMPLE, Options, SetupError
from .processes import describe, refuse_sharding
from .publishing import scalar_step, send
from .run import Run
from .state import Cache, Handover, Memory

if TYPE_CHECKING or find_spec("lightning") is None:
    _Callback = pytorch_lightning.Callback
else:
    import lightning.pytorch

    class _Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        """Each namespace's Trainer and CLI accept only their own Callback."""


MOST_NAMED = 20  # skipped images, in one message
# Not a warning, which -W error would turn into the end of the run.
_log = logging.getLogger(__name__)


class REXCallback(_Callback):
    """Explains the model's predictions on a fixed sample of validation images, and logs figures.

    Args:
        num_images: The size of the sample. None explains every image, batch by batch.
        every_n_epochs: Explain on the first validation run, then on every n-th, and the last.
        config: The settings of REX.
        forward_fn: `(module, images)` or `(images)` to logits. It gets the batch's images, and
            those of the step's other arguments to the model that it asks for. By default
            the module's `forward` is explained, on what the validation step gives it.
        batch_fn: A batch to `images` or `(images, labels)`, where that is not plain to see.
        prefix: The start of every logged key.
        dirpath: A folder or fsspec URL in which to save every explanation set.
        mean: With `std`, the normalisation to undo in pictures.
        std: See `mean`.
        class_names: Names for pictures and saved sets.
        dataloader_idx: The one validation loader to use. By default all are pooled.
        removal: How to remove pixels, as for `REX`. By default the fill is measured.
        ranking: A preset's name or a function of `(images, targets)`, as for `REX.explain`.
        scan_images: How many validation images to look for shortcuts in. 0 switches that off.
        target_fn: `(output, batch)` to what to explain: any number of targets. It gets one image's
            batch and the model's output for it. By default a classifier's prediction is
            explained, or a detector's three surest boxes.
        subjects: As for `find_shortcuts`. Masks and boxes are in the validation dataset's order.
        cues: As for `find_shortcuts`.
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
        scan_images: int = MOST_IMAGES,
        target_fn: Callable[[Any, Any], Any] | None = None,
        subjects: Any = None,
        cues: dict[str, Callable[..., Any]] | None = None,
    ) -> None:
        size = DEFAULT_SAMPLE if num_images is None else num_images
        numbers = {
            "num_images": (size, 1),
            "every_n_epochs": (every_n_epochs, 1),
            "scan_images": (scan_images, 0),
        }
        for name, (value, least) in numbers.items():
            if not isinstance(value, int) or value < least:
                raise ValueError(
                    f"{name} must be a whole number of at least {least}, not {value!r}."
                )
        colours = (None, None) if mean is None and std is None else checked_colours(mean, std)
        if not (ranking is None or callable(ranking)):
            check_preset(ranking)
        if not (target_fn is None or callable(target_fn)):
            raise TypeError(f"target_fn must be a function of (output, batch), not {target_fn!r}.")
        self.num_images, self.every_n_epochs, self.prefix = num_images, every_n_epochs, prefix
        self.config, self.dataloader_idx = checked_config(config), dataloader_idx
        self._options = Options(
            num_images=num_images,
            scan_images=scan_images,
            config=self.config,
            removal=checked_removal(removal),
            ranking=ranking,
            forward_fn=forward_fn,
            batch_fn=batch_fn,
            target_fn=target_fn,
            subjects=subjects,
            cues=checked_changes(cues),
            prefix=prefix,
            dirpath=None if dirpath is None else os.path.expanduser(dirpath),
            mean=colours[0],
            std=colours[1],
            class_names=None if class_names is None else list(class_names),
        )
        checked_subjects(subjects)
        self._memory, self._cache, self._handover = Memory(), Cache(), Handover()
        self._explanations: list[ExplanationSet] = []
        self._shortcuts = Findings()
        self._recorder: Recorder | None = None
        self._run: Run | None = None
        self._is_due, self._skipped_step = False, 0

    @property
    def explanations(self) -> list[ExplanationSet]:
        """The sample's sets in the latest run."""
        self._take_over()
        return self._explanations

    @property
    def shortcuts(self) -> Findings:
        """What the latest run confirmed, strongest first."""
        self._take_over()
        return self._shortcuts

    @property
    def history(self) -> list[dict[str, Any]]:
        """The stage, epoch, step and figures of every run so far."""
        self._take_over()
        return self._memory.history

    @property
    def state_key(self) -> str:
        return self._generate_state_key(prefix=self.prefix)

    def state_dict(self) -> dict[str, Any]:
        self._take_over()
        return self._memory.to_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._take_over()
        self._memory = Memory.from_state(state_dict)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._take_over()
        self._handover.begin(trainer)
        if stage == "predict":
            return
        refuse_sharding(trainer.strategy)
        inherited = getattr(pl_module.forward, "__qualname__", "") == "LightningModule.forward"
        if inherited and self._options.forward_fn is None:
            raise SetupError(f"{type(pl_module).__name__} has no forward. {FORWARD_FN_FIX}")
        if trainer.global_step == 0:  # a checkpoint that is resumed brings its own
            self._memory.started = None
        # A download must not hold up a training.
        self._cache = Cache(subjects=checked_subjects(self._options.subjects, waits=stage != "fit"))
        self._run = None

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._recorder, self._run, self._cache = None, None, Cache()
        self._handover.put(trainer, self._memory.to_state(), self._explanations, self._shortcuts)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.enable_validation and trainer.is_global_zero:
            _log.warning("REXCallback explains validation images, and this run has none.")

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        options, precision = self._options, trainer.precision_plugin.forward_context
        self._recorder = Recorder(Classifier(pl_module, precision, options, options.class_names))
        self._run, self._is_due = None, True
        if trainer.sanity_checking:
            return
        if trainer.state.fn == "fit":
            self._is_due = self._memory.runs % self.every_n_epochs == 0
            self._memory.runs += 1
        # A run that is not due collects all the same, since training may stop after it.
        explains_all = self._is_due and self.num_images is None
        with random_state_kept(pl_module.device):
            self._run = Run(trainer, self._recorder, self._memory, self._cache, explains_all)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        recorder, run, loader = self._recorder, self._run, dataloader_idx
        if recorder is None or (run and run.failures) or self.dataloader_idx not in (None, loader):
            return
        with self._collecting(trainer):
            parts = split_batch(batch, self._options.batch_fn)
            is_first = loader not in recorder.replays
            if is_first or (run and run.needs(loader, batch_idx, len(parts.images))):
                recorder.open(parts, loader, "test_step" if trainer.testing else "validation_step")

    def on_validation_batch_end(
        self,
        trainer: Any,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._recorder is None or self.dataloader_idx not in (None, dataloader_idx):
            return
        recorded = None
        with self._collecting(trainer):
            recorded = self._recorder.take(dataloader_idx, batch)
            if recorded and self._run is None:
                self._recorder.rehearse(recorded)
        if self._run is not None:
            with self._collecting(trainer):
                self._run.take(recorded, dataloader_idx, batch_idx)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._recorder = None
        if self._run is not None and self._is_due:
            # Every process has the same values. A mean is the one reduction that all backends have.
            pl_module.log_dict(
                self._finish(self._run, trainer, is_last_run(trainer)), sync_dist=True
            )
        elif self._run is not None:  # monitors need every key, also in a skipped run
            for name, value in completed(self._memory.last_fitted, {}).items():
                trainer.callback_metrics.setdefault(f"{self.prefix}/{name}", torch.tensor(value))

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._run is not None and self._is_due:  # only now is the scalars' step known
            self._send(self._run, trainer, scalar_step(trainer))
        elif self._run is not None:
            self._skipped_step = scalar_step(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """The model that the user keeps is looked at, however the training came to stop."""
        if (run := self._run) is not None:
            with torch.no_grad():
                figures = self._finish(run, trainer, is_last=True)
            trainer.callback_metrics.update({x: torch.tensor(y) for x, y in figures.items()})
            for logger in trainer.loggers:
                logger.log_metrics(figures, self._skipped_step)
            self._send(run, trainer, self._skipped_step)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def _finish(self, run: Run, trainer: Any, is_last: bool) -> dict[str, float]:
        with random_state_kept(trainer.lightning_module.device):
            run.finish(is_last)
        self._explanations, self._shortcuts = list(run.explanations.sets.values()), run.findings
        self._memory.history.append(run.when | run.figures)
        messages = [
            f"failed to {stage}, and logs the worst value of each figure that it lacks. {cause}"
            for stage, cause in run.failures.items()
        ]
        if (skipped := run.explanations.skipped) and self._explanations:
            named = "".join(f"\nSkipped {x}: {skipped[x]}" for x in islice(skipped, MOST_NAMED))
            messages.append(f"could not explain {len(skipped)} images.{named}")
        for each in run.findings:
            if (key := f"{each.kind} {each.target}") not in self._memory.announced:
                self._memory.announced.append(key)
                messages.append(f"found a shortcut. {each}")
        untested = {each.reason for each in run.findings.checks if each.verdict == "untested"}
        if run.findings.images and (news := (untested | {""}) - self._cache.told):
            self._cache.told |= news
            messages.append(
                "\n".join([f"looked for shortcuts. {run.findings.checked}", *run.findings.notes])
            )
        for message in messages if trainer.is_global_zero else ():
            _log.warning("REXCallback %s", message)
        return {f"{self.prefix}/{name}": value for name, value in run.figures.items()}

    def _send(self, run: Run, trainer: Any, step: int) -> None:
        self._run, counts = None, list(run.explanations.tally.counts.elements())
        try:
            with random_state_kept(trainer.lightning_module.device):
                send(trainer, self.prefix, run.figures, run.pictures, counts, step)
        except Exception as error:
            _log.warning("REXCallback failed to log its pictures. %s", describe(error))

    def _take_over(self) -> None:
        if (left := self._handover.take()) is not None:
            state, self._explanations, self._shortcuts = left
            self._memory = Memory.from_state(state)

    @contextmanager
    def _collecting(self, trainer: Any) -> Iterator[None]:
        """Keeps the random state and counts the time. In a fit only the sanity check may refuse."""
        run, start = self._run, time.perf_counter()
        try:
            with random_state_kept(trainer.lightning_module.device):
                yield
        except Exception as error:
            is_refusal = isinstance(error, SetupError | AmbiguousBatch)
            if run is None or (is_refusal and trainer.state.fn != "fit"):
                raise
            run.failures.setdefault("collect", describe(error))
        if run is not None:
            run.seconds += time.perf_counter() - start
