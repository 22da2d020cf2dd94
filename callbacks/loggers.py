"""Sends pictures to each logger in its own way, and names the folders of saved sets."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, count
from typing import Any

import numpy as np
from matplotlib.image import imsave

from rex_captum.storage import atomic_write, claim_folder


def log_pictures(
    trainer: Any, prefix: str, pictures: Mapping[str, np.ndarray], counts: Iterable[int]
) -> None:
    # The step of the scalars. global_step is one ahead, or more with several optimizers.
    step = trainer.fit_loop.epoch_loop._batches_that_stepped
    tagged = {f"{prefix}/{name}": picture for name, picture in pictures.items()}
    for logger in trainer.loggers or [None]:
        # By name, since each Lightning namespace has classes of its own.
        kinds = {kind.__name__ for kind in type(logger).__mro__}
        if "TensorBoardLogger" in kinds:
            for tag, picture in tagged.items():
                logger.experiment.add_image(tag, picture, step, dataformats="HWC")
            values = np.array(list(counts))
            edges = np.arange(-0.5, values.max() + 1)
            logger.experiment.add_histogram(f"{prefix}/counts", values, step, bins=edges)
        elif "WandbLogger" in kinds:
            for tag, picture in tagged.items():
                logger.log_image(tag, [picture], step)
        elif "MLFlowLogger" in kinds:
            for tag, picture in tagged.items():
                logger.experiment.log_image(logger.run_id, picture, key=_plain(tag), step=step)
        elif not trainer.fast_dev_run:
            folder = getattr(logger, "log_dir", None) or trainer.default_root_dir
            for name, picture in pictures.items():
                with atomic_write(
                    f"{folder}/{_plain(prefix)}/{_plain(name)}-{_moment(trainer)}.png"
                ) as file:
                    imsave(file, picture, format="png")


def new_folder(dirpath: str, prefix: str, trainer: Any) -> str:
    """A folder for one run's sets. No earlier run's is reused."""
    first = f"{dirpath.rstrip('/')}/{_plain(prefix)}-{_moment(trainer)}"
    return next(filter(claim_folder, chain([first], (f"{first}-v{n}" for n in count(1)))))


def moment_of(trainer: Any) -> dict[str, Any]:
    return {
        "stage": trainer.state.fn.value,
        "epoch": trainer.current_epoch,
        "step": trainer.global_step,
    }


def _moment(trainer: Any) -> str:
    return "{stage}-epoch={epoch:03d}-step={step}".format(**moment_of(trainer))


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)
