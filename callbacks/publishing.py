"""The last stage: draws a run's pictures, and sends them to each logger in its own way."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count
from typing import Any

import numpy as np
from matplotlib.image import imsave

from rex_captum import Concepts, ExplanationSet, Findings, plotting
from rex_captum.storage import atomic_write, claim_folder

from .figures import Tally
from .processes import kinds_of

# TensorBoard sorts by name, and monitors need the figures' own names to stay.
HEADLINES = ("shortcut", "luck", "count", "failed")
MOST_PANELS, MOST_CLASS_MAPS, MOST_SHORTCUTS = 12, 24, 3
SHOW_PICTURES = {"TensorBoardLogger", "WandbLogger", "MLFlowLogger"}


def pictures_of(
    tally: Tally,
    sets: Sequence[ExplanationSet],
    names: Mapping[int, str],
    shortcuts: Findings,
    concepts: Concepts,
) -> dict[str, np.ndarray]:
    by_class = defaultdict(list)
    for each in sets:
        by_class[each.target].append(each)
    suspected = {each.target for each in shortcuts}
    order = sorted(by_class, key=lambda x: (x not in suspected, -len(by_class[x]), x))
    shown = sorted(order[:MOST_PANELS])
    firsts = [max(by_class[target], key=lambda each: not each.is_mistake) for target in shown]
    figures = {"explanations": plotting.plot_outlines(firsts, "An image of each class")}
    for target, first in zip(shown, firsts, strict=True):
        card = sorted(by_class[target], key=lambda each: (each is not first, not each.is_mistake))
        name = re.sub(r"\W+", "_", f"{target} {names.get(target, '')}"[:40]).strip("_")
        figures[f"explanations/{name}"] = plotting.plot_card(card)
        if (own := concepts.of(target)).classes:
            figures[f"concepts/{name}"] = own.plot()

    maps = tally.by_class.class_maps()
    commonest = sorted(maps, key=lambda target: (-maps[target][0], -maps[target][1].max()))
    titled = {
        f"{names.get(target, f'class {target}')[:14]} (n={count})": shares
        for target, (count, shares) in maps.items()
        if target in commonest[:MOST_CLASS_MAPS]
    }
    figures["class_maps"] = plotting.plot_class_maps(titled, sets[0].responsibility.ndim)
    counts = [tally.counts[count] for count in range(max(10, *tally.counts) + 1)]
    figures["count_histogram"] = plotting.plot_counts(counts)
    figures |= {f"shortcuts/{at + 1}": x.plot() for at, x in enumerate(shortcuts[:MOST_SHORTCUTS])}
    to_review = enumerate(shortcuts.to_review[:MOST_SHORTCUTS], 1)
    figures |= {f"to_review/{number}": item.plot() for number, item in to_review}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return {name: plotting.to_pixels(figure) for name, figure in figures.items()}


def save_pictures(trainer: Any, origin: dict[str, Any], pictures: dict[str, np.ndarray]) -> None:
    """For the loggers that cannot show them."""
    for logger in [] if trainer.fast_dev_run else trainer.loggers or [None]:
        folder = getattr(logger, "log_dir", None) or trainer.default_root_dir
        for name in () if kinds_of(logger) & SHOW_PICTURES else pictures:
            path = f"{folder}/{_plain(origin['run'])}/{_plain(name)}-{_when(origin)}.png"
            with atomic_write(path) as file:
                imsave(file, pictures[name], format="png")


def send(
    trainer: Any,
    prefix: str,
    figures: Mapping[str, float],
    pictures: Mapping[str, np.ndarray],
    counts: Sequence[int],
    step: int,
) -> None:
    tagged = {f"{prefix}/{name}": picture for name, picture in pictures.items()}
    for logger in trainer.loggers if trainer.is_global_zero else ():
        if "TensorBoardLogger" in (kinds := kinds_of(logger)):
            writer = logger.experiment
            for number, name in enumerate(HEADLINES, 1):
                if name in figures:
                    writer.add_scalar(f"at-a-glance/{prefix}/{number}-{name}", figures[name], step)
            for tag, picture in tagged.items():
                writer.add_image(tag, picture, step, dataformats="HWC")
            if counts:
                edges = np.arange(-0.5, max(counts) + 1)
                writer.add_histogram(f"{prefix}/counts", np.array(counts), step, bins=edges)
        elif "WandbLogger" in kinds:
            for tag, picture in tagged.items():
                logger.log_image(tag, [picture], step)
        elif "MLFlowLogger" in kinds:
            for tag, picture in tagged.items():
                logger.experiment.log_image(logger.run_id, picture, key=_plain(tag), step=step)


def scalar_step(trainer: Any) -> int:
    """The module's own if it logged one. global_step is one ahead, or more with two optimizers."""
    usual = trainer.fit_loop.epoch_loop._batches_that_stepped
    return int(trainer._logger_connector.metrics["log"].get("step", usual))


def new_folder(dirpath: str, origin: Mapping[str, Any]) -> str:
    """A folder for one run's sets. No earlier run's is reused."""
    first = f"{dirpath.rstrip('/')}/{_plain(origin['run'])}-{_when(origin)}"
    return next(filter(claim_folder, chain([first], (f"{first}-v{n}" for n in count(1)))))


def _when(origin: Mapping[str, Any]) -> str:
    return "{stage}-epoch={epoch:03d}-step={step}".format(**origin)


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)
