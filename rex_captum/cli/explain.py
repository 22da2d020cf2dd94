"""rex-captum explain"""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from rex_captum import REX, ExplanationSet, REXConfig, Status
from rex_captum.engine import REFERENCE_IMAGES
from rex_captum.loading.depth import Range, checked_range
from rex_captum.loading.finding import Found, find_images, read_file
from rex_captum.loading.images import decode_image
from rex_captum.loading.models import Model
from rex_captum.methods import each_or_error

from .folder import Folder, locked, printable
from .matching import ImageFile, Result, digest_of, match
from .recipe import Recipe
from .trial import check_fit
from .truth import true_labels

# Images explained together: enough to fill batches, and little work to lose on an interrupt.
GROUP_ON_CPU = 4
GROUP_ON_GPU = 64
IMAGES_TRIED = 16


class Job(NamedTuple):
    file: ImageFile
    own: Result | None
    image: torch.Tensor
    pixel_range: Range | None


def explain(**options: Any) -> int:
    """Explain what is not done yet, and return the exit status. The options are `opened`'s."""
    with opened(**options) as run:
        run.explain(run.reuse(run.read()))
    explained, done, failed = (run.tally[key] for key in ("explained", "done", "failed"))
    print(f"{explained} explained, {done} already done, {failed} failed. See {run.folder.path}")
    return int(bool(failed))


@contextmanager
def opened(
    paths: list[str],
    load: Callable[[], Model],
    config: REXConfig,
    removal: str | None,
    ranking: str | None,
    pixel_range: list[float] | None,
    out: Path,
    overwrite: bool,
) -> Iterator["Run"]:
    """A run that holds the lock of its folder. The summary is written however it ends."""
    given_range, found, model = checked_range(pixel_range), find_images(paths), load()
    classes = check_fit(
        model, config, islice(_readable(found.files.values(), model, given_range), IMAGES_TRIED)
    )
    recipe = Recipe(model, config, {"removal": removal, "ranking": ranking}, given_range)
    truths = true_labels(found.files.values(), paths, model.class_names, classes)
    with locked(out):
        folder = Folder(out, recipe, found, overwrite, truths)
        reference = _reference(found, model, config, given_range)
        rex = REX(model.network, config, removal=removal, reference=reference, fills=folder.fills)
        try:
            yield Run(folder, found, rex, ranking)
        finally:
            folder.write_summary()


class Run:
    """Takes files through their steps. One that fails at any step is named, and goes no further."""

    def __init__(self, folder: Folder, found: Found, rex: REX, ranking: str | None) -> None:
        self.folder, self.found, self.rex, self.ranking = folder, found, rex, ranking
        self.model = folder.recipe.model
        self.tally: Counter[str] = Counter()

    def read(self) -> list[ImageFile]:
        found = self.found
        for path, cause in found.unreadable.items():
            self.fail(path, cause)
        files = []
        for place, path in tqdm(found.files.items(), "Reading", leave=False, delay=2):
            with self._failing(path, OSError):
                files.append(ImageFile(path, place, digest_of(read_file(path))))
        return files

    def reuse(self, files: Sequence[ImageFile]) -> dict[ImageFile, Result | None]:
        """Settles the files whose content has a result. Returns the rest, with any old one."""
        folder, waiting = self.folder, {}
        matches = match(files, folder.results.values())
        # Copies go first, since their source may be about to move.
        for file, (own, same) in sorted(matches.items(), key=lambda item: bool(item[1].own)):
            source = own or same
            if folder.overwrite or source is None:
                waiting[file] = own
            elif source.digest != file.digest:
                cause = "the image has changed since it was explained. Pass --overwrite to redo it."
                self.fail(file.path, cause)
            else:
                with self._failing(file.path, FileExistsError):
                    if not (own and folder.is_whole(file, own)):
                        folder.add(file, folder.load(source), own)
                    folder.clear_failure(file)
                    self.tally["done"] += 1
        return waiting

    def explain(self, waiting: dict[ImageFile, Result | None]) -> None:
        size = GROUP_ON_CPU if self.model.device == "cpu" else GROUP_ON_GPU
        files = iter(waiting.items())
        with tqdm(total=len(waiting), unit="image", smoothing=0) as bar:
            while group := list(islice(files, size)):
                jobs = list(self._decoded(group))
                for job, outcome in zip(jobs, each_or_error(self._explained, jobs), strict=True):
                    self._record(job, outcome)
                bar.update(len(group))

    def _decoded(self, files: Iterable[tuple[ImageFile, Result | None]]) -> Iterator[Job]:
        for file, own in files:
            with self._failing(file.path, OSError, ValueError):
                data = read_file(file.path)
                image = decode_image(data, self.folder.recipe.pixel_range)
                file = file._replace(digest=digest_of(data))  # it may have changed while it waited
                yield Job(file, own, self.model.prepare(image), image.info["pixel_range"])

    def _explained(self, jobs: Sequence[Job]) -> list[ExplanationSet]:
        images = torch.stack([job.image for job in jobs]).to(self.model.device)
        return self.rex.explain(images, ranking=self.ranking)

    def _record(self, job: Job, outcome: ExplanationSet | Exception) -> None:
        if isinstance(outcome, Exception):
            cause = str(outcome) or type(outcome).__name__
            self.fail(job.file.path, f"the model fails on this image: {cause}")
            return
        origin = outcome.origin | {"pixel_range": job.pixel_range}
        outcome = replace(outcome, mean=self.model.mean, std=self.model.std, origin=origin)
        with self._failing(job.file.path, FileExistsError):
            tqdm.write(_describe(self.folder.add(job.file, outcome, job.own)))
            self.tally["explained"] += 1

    @contextmanager
    def _failing(self, path: Path, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            self.fail(path, str(error))

    def fail(self, path: Path, cause: str) -> None:
        tqdm.write(f"{printable(path)}: {cause}", sys.stderr)
        self.folder.add_failure(path, cause)
        self.tally["failed"] += 1


def _reference(
    found: Found, model: Model, config: REXConfig, pixel_range: Range | None
) -> torch.Tensor | None:
    """Some of the images, from all over the folders, that the model can classify."""
    paths = random.Random(config.seed).sample(list(found.files.values()), len(found.files))
    images = list(islice(_readable(paths, model, pixel_range), REFERENCE_IMAGES))

    def classified(some: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        REX(model.network, config).predict(torch.stack(list(some)).to(model.device))
        return some

    good = [each for each in each_or_error(classified, images) if isinstance(each, torch.Tensor)]
    return torch.stack(good) if good else None


def _readable(
    paths: Iterable[Path], model: Model, pixel_range: Range | None
) -> Iterator[torch.Tensor]:
    for path in paths:
        with suppress(OSError, ValueError):
            yield model.prepare(decode_image(read_file(path), pixel_range))


def _describe(each: ExplanationSet) -> str:
    line = f"{each.name}: {each.target_name} ({each.confidence:.0%}), "
    line += f"{len(each)} explanation{'' if len(each) == 1 else 's'}"
    return line if each.status is Status.EXPLAINED else f"{line} ({each.status})"
