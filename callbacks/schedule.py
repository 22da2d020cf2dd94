"""When a fit explains, and when it seeks new shortcuts. It counts passes, so it is repeatable."""

import math
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from .options import Options
from .processes import gather
from .state import Memory

PASSES_IN_A_STEP = 3  # for each image: one forward, and a backward that costs two
# How many times a run's passes the training must cost before the next run, and the next search.
TRAINING_PER_RUN, TRAINING_PER_SEARCH = 4, 32


def training_passes(trainer: Any, batch: Any) -> int:
    """What one training step costs on all processes. It never waits for the device."""
    tensors = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor) and leaf.ndim]
    # A detector's images come as a list, so only its loader can tell their number.
    sizes = [len(tensor) for tensor in tensors if tensor.ndim > 3]
    sizes += [getattr(trainer.train_dataloader, "batch_size", None) or 0, *map(len, tensors)]
    return PASSES_IN_A_STEP * next(filter(None, sizes), 1) * trainer.world_size


class Schedule:
    """The decisions for one validation. Every process must make it, and gets the same.

    Attributes:
        is_last: The fit is known to have no later validation.
        is_due: This validation gets a run.
        seeks: That run seeks new shortcuts in every class that it scans.
    """

    def __init__(self, trainer: Any, options: Options, memory: Memory) -> None:
        self._trainer, self._options, self._memory = trainer, options, memory
        self._monitored = _monitored_keys(trainer, options.prefix)
        self.is_last, self.is_due, self.seeks = False, True, True
        if trainer.state.fn == "fit":
            # Batches may differ between processes, and checkpoints hold the first one's count.
            self.is_last, self.is_due, self.seeks = gather(trainer, self._decide)[0]

    @property
    def may_be_last(self) -> bool:
        """Early stopping decides only afterwards, but it shows when it is about to."""
        trainer = self._trainer
        may_stop = any(
            stopping.wait_count + 1 >= stopping.patience
            or stopping.stopping_threshold is not None
            or stopping.divergence_threshold is not None
            for stopping in trainer.early_stopping_callbacks
        )
        steps_between = trainer.global_step / max(self._memory.runs, 1)
        runs_out = 0 <= trainer.max_steps < trainer.global_step + steps_between
        ends = may_stop or runs_out or trainer.should_stop or _is_last_epoch(trainer)
        return trainer.state.fn == "fit" and ends

    def forecast(self) -> str | None:
        """How often the default will run, once a run has shown its cost."""
        if self._options.every_n_epochs or self._trainer.state.fn != "fit" or self.is_last:
            return None
        if self._monitored:
            return f"will run at every validation, since {self._monitored[0]} is monitored."
        memory = self._memory
        between = max(memory.trained / memory.runs, 1)
        interval = math.ceil(TRAINING_PER_RUN * memory.run_passes / between)
        unit = "epoch" if memory.runs == self._trainer.current_epoch + 1 else "validation"
        often = f"about every {interval:,} {unit}s, and after the last"
        return (
            f"will run {often if interval > 1 else f'after every {unit}'}, which keeps it to a "
            "quarter of the training's passes. every_n_epochs=1 gives every epoch."
        )

    def _decide(self) -> tuple[bool, bool, bool]:
        trainer, memory = self._trainer, self._memory
        is_last = 0 <= trainer.max_steps <= trainer.global_step
        is_last = is_last or (_is_last_epoch(trainer) and trainer.is_last_batch)
        if every := self._options.every_n_epochs:
            is_due = memory.runs % every == 0
        else:
            since_run = memory.trained - memory.trained_at_run
            is_due = bool(self._monitored) or since_run >= TRAINING_PER_RUN * memory.run_passes
        since_search = memory.trained - memory.trained_at_search
        seeks = since_search >= TRAINING_PER_SEARCH * memory.search_passes
        seeks = seeks or f"{self._options.prefix}/shortcut" in self._monitored
        return is_last, is_due or is_last, seeks or is_last


def _is_last_epoch(trainer: Any) -> bool:
    """Of those that validate."""
    epochs_left = (trainer.max_epochs or -1) - trainer.current_epoch
    return 0 < epochs_left <= (trainer.check_val_every_n_epoch or 1)


def _monitored_keys(trainer: Any, prefix: str) -> list[str]:
    """Those of ours that a checkpoint, early stopping or a learning rate's scheduler reads."""
    readers = [*trainer.callbacks, *trainer.lr_scheduler_configs]
    keys = [getattr(reader, "monitor", None) for reader in readers]
    return [key for key in keys if isinstance(key, str) and key.startswith(f"{prefix}/")]
