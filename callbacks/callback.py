"""The Lightning callback."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch

from rex_captum import Concepts, ExplanationSet, Findings
from rex_captum.config import checked_config
from rex_captum.engine import random_state_kept
from rex_captum.loading.batches import AmbiguousBatch, split_batch
from rex_captum.shortcuts import checked_subjects, numbered_names

from .figures import completed
from .inputs.classifier import Classifier
from .inputs.recorder import Recorder
from .news import news_of
from .options import FORWARD_FN_FIX, Options, SetupError
from .processes import describe, refuse_sharding
from .publishing import scalar_step, send
from .run import Run
from .schedule import training_passes
from .state import Cache, Handover, Memory

if TYPE_CHECKING or find_spec("lightning") is None:
    _Callback = pytorch_lightning.Callback
else:
    import lightning.pytorch

    class _Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        """Each namespace's Trainer and CLI accept only their own Callback."""


# Not a warning, which -W error would turn into the end of the run.
_log = logging.getLogger(__name__)


class REXCallback(Options, _Callback):
    """Explains the model's predictions on a fixed sample of validation images, and logs figures.

    Args:
        num_images: The size of the sample. None explains every image, batch by batch.
        every_n_epochs: Run after the first validation, then after every n-th, and the last. By
            default it runs as often as keeps it to a quarter of the training's passes.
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

    def __post_init__(self) -> None:
        super().__post_init__()
        self._memory, self._cache, self._handover = Memory(), Cache(), Handover()
        self._explanations: list[ExplanationSet] = []
        self._shortcuts, self._concepts = Findings(), Concepts()
        self._recorder: Recorder | None = None
        self._run: Run | None = None
        self._logged_step = 0  # of the latest validation's scalars
        self._fitted: int | None = None  # the id of the module that the memory is of
        self._is_loaded = False  # the memory is from a checkpoint, and no fit has used it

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
    def concepts(self) -> Concepts:
        """Those of the latest run's sample, on the first process."""
        self._take_over()
        return self._concepts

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
        self._memory, self._is_loaded = Memory.from_state(state_dict), True

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._take_over()
        self._handover.begin(trainer)
        if stage == "predict":
            return
        refuse_sharding(trainer.strategy)
        inherited = getattr(pl_module.forward, "__qualname__", "") == "LightningModule.forward"
        if inherited and self.forward_fn is None:
            raise SetupError(f"{type(pl_module).__name__} has no forward. {FORWARD_FN_FIX}")
        if trainer.global_step == 0:  # a checkpoint that is resumed brings its own
            self._memory.started = None
        if stage == "fit":
            goes_on = trainer.global_step > 0 and self._fitted == id(pl_module)
            if not (goes_on or self._is_loaded):
                self._memory = self._memory.for_new_fit()
                self._explanations, self._shortcuts, self._concepts = [], Findings(), Concepts()
            self._fitted = id(pl_module)
        self._cache = Cache(checked_subjects(self.subjects))
        self._cache.subjects.looks.waits = stage != "fit"  # no download holds up a training
        self._run = None

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._recorder, self._run, self._cache = None, None, Cache()
        self._is_loaded = False
        results = self._explanations, self._shortcuts, self._concepts
        self._handover.put(trainer, self._memory.to_state(), *results)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.enable_validation and trainer.is_global_zero:
            _log.warning("REXCallback explains validation images, and this run has none.")

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._memory.trained += training_passes(trainer, batch)

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        precision, config = trainer.precision_plugin.forward_context, checked_config(self.config)
        names = numbered_names(self.class_names)
        self._recorder = Recorder(Classifier(pl_module, precision, self, config, names))
        self._run = None
        if trainer.sanity_checking:
            return
        # A run that is not due collects all the same, since training may stop after it.
        with random_state_kept(pl_module.device):
            self._run = Run(trainer, self._recorder, self._memory, self._cache)
        if trainer.state.fn == "fit":
            self._memory.runs += 1

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        recorder, run, loader = self._recorder, self._run, dataloader_idx
        if recorder is None or (run and run.failures) or self.dataloader_idx not in (None, loader):
            return
        with self._collecting(trainer):
            parts = split_batch(batch, self.batch_fn)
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
        if (run := self._run) is None:
            return
        if run.schedule.is_due:
            with random_state_kept(pl_module.device):
                run.finish(run.schedule.is_last)
            self._memory.history.append(run.when | run.figures)
            self._take_results(run, trainer)
            # Every process has the same values. A mean is the one reduction that all backends have.
            pl_module.log_dict(self._prefixed(run.measured), sync_dist=True)
        # Monitors need every key at every validation, also where loggers get none.
        self._show_monitors(trainer, run.figures or completed(self._memory.last_fitted, {}))

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if (run := self._run) is None:
            return
        self._logged_step = scalar_step(trainer)  # only now is it known
        if run.schedule.is_due:
            self._send(run, trainer, run.measured, run.pictures)
            self._run = run if run.lacks_full_search else None

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """The model that the user keeps is looked at in full, however the training came to stop."""
        run, self._run, history = self._run, None, self._memory.history
        if run is None:
            return
        with torch.no_grad(), random_state_kept(pl_module.device):
            sent, drawn = run.measured, run.pictures
            if run.schedule.is_due:
                run.seek_in_full()
                history.pop()
            else:
                run.finish(is_last=True)
        history.append(run.when | run.figures)
        self._take_results(run, trainer)
        self._show_monitors(trainer, run.figures)
        new = {name: value for name, value in run.measured.items() if sent.get(name) != value}
        for logger in trainer.loggers:
            logger.log_metrics(self._prefixed(new), self._logged_step)
        self._send(run, trainer, new, {x: run.pictures[x] for x in run.pictures.keys() - drawn})

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def _prefixed(self, figures: dict[str, float]) -> dict[str, float]:
        return {f"{self.prefix}/{name}": value for name, value in figures.items()}

    def _show_monitors(self, trainer: Any, figures: dict[str, float]) -> None:
        for key, value in self._prefixed(figures).items():
            trainer.callback_metrics[key] = torch.tensor(value)

    def _take_results(self, run: Run, trainer: Any) -> None:
        self._explanations, self._shortcuts = list(run.explanations.sets.values()), run.findings
        self._concepts = run.concepts
        for message in news_of(run, self._memory, self._cache):
            if trainer.is_global_zero:
                _log.warning("REXCallback %s", message)

    def _send(
        self, run: Run, trainer: Any, figures: dict[str, float], pictures: dict[str, Any]
    ) -> None:
        counts = list(run.explanations.tally.counts.elements()) if "count" in figures else []
        try:
            with random_state_kept(trainer.lightning_module.device):
                send(trainer, self.prefix, figures, pictures, counts, self._logged_step)
        except Exception as error:
            _log.warning("REXCallback failed to log its pictures. %s", describe(error))

    def _take_over(self) -> None:
        if (left := self._handover.take()) is not None:
            state, self._explanations, self._shortcuts, self._concepts = left
            self._memory, self._is_loaded = Memory.from_state(state), False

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
