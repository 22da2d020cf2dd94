"""rex-captum explain"""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from rex_captum import ExplanationSet, Findings, Status
from rex_captum.concepts import Looks
from rex_captum.engine import checked_once
from rex_captum.folder import RunFolder
from rex_captum.loading.framing import Framing
from rex_captum.loading.image_files import printable, read_file
from rex_captum.loading.images import decode_image
from rex_captum.methods import Explainer, each_or_error
from rex_captum.targets.boxes import THRESHOLD

from .concepts import update_concepts
from .photos import Photos, tell
from .recipe import Recipe
from .results import ImageFile, Result, Results, digest_of, match

# Images explained together: enough to fill batches, and little work to lose on an interrupt.
GROUP_ON_CPU = 4
GROUP_ON_GPU = 64


class Job(NamedTuple):
    file: ImageFile
    own: Result | None
    image: torch.Tensor
    origin: dict[str, Any]


def explain(**options: Any) -> int:
    """Explain what is not done yet, and return the exit status. The options are `opened`'s."""
    with opened(**options) as run:
        run.explain(run.reuse(run.read()))
        if (concepts := update_concepts(run.results, Looks())).classes:
            print(concepts)
        if doubt := Findings(accuracy=run.results.accuracy).doubt:
            print(doubt, file=sys.stderr)
    explained, done, failed = (run.tally[key] for key in ("explained", "done", "failed"))
    print(f"{explained} explained, {done} already done, {failed} failed. See {options['out']}")
    return int(bool(failed))


@contextmanager
def opened(
    load: Callable[[], Photos],
    out: Path,
    overwrite: bool,
    threshold: float = THRESHOLD,
    **parts: Any,
) -> Iterator["Pipeline"]:
    """It holds the lock of its folder. The record and the summary are written however it ends."""
    if not 0 < threshold < 1:
        raise ValueError(f"--threshold must be a score between 0 and 1, not {threshold}.")
    recipe = Recipe(photos := load(), parts, threshold)
    model, config, files = photos.model, photos.config, list(photos.found.files.values())
    others = photos.readable(random.Random(config.seed).sample(files, len(files)))
    with (folder := RunFolder(out)).locked(), checked_once():
        results = Results(folder, recipe, photos, overwrite)
        parts |= {"fills": results.fills, "threshold": None if photos.classes else threshold}
        parts |= {"mean": model.mean, "std": model.std}
        try:
            yield Pipeline(results, Explainer(model.network, model.device, config, others, **parts))
        finally:
            results.save()


class Pipeline:
    """Takes files through their steps. One that fails at any step is named, and goes no further."""

    def __init__(self, results: Results, explainer: Explainer) -> None:
        self.results, self.photos, self.explainer = results, results.photos, explainer
        self.tally: Counter[str] = Counter()

    def read(self) -> list[ImageFile]:
        found = self.photos.found
        for path, cause in found.unreadable.items():
            self.fail(path, cause)
        files = []
        for place, path in tqdm(found.files.items(), "Reading", leave=False, delay=2):
            with self._failing(path, OSError):
                files.append(ImageFile(path, place, digest_of(read_file(path))))
        return files

    def reuse(self, files: Sequence[ImageFile]) -> dict[ImageFile, Result | None]:
        """Settles the files whose content has a result. Returns the rest, with any old one."""
        results, waiting = self.results, {}
        matches = match(files, results.by_key.values())
        # Copies go first, since their source may be about to move.
        for file, (own, same) in sorted(matches.items(), key=lambda item: bool(item[1][0])):
            source = own or same
            if results.overwrite or source is None:
                waiting[file] = own
            elif source.digest != file.digest:
                cause = "the image has changed since it was explained. Pass --overwrite to redo it."
                self.fail(file.path, cause)
            else:
                with self._failing(file.path, FileExistsError):
                    if not (own and results.is_whole(file, own)):
                        results.add(file, list(map(results.folder.load_set, source.keys)), own)
                    results.clear_failure(file)
                    self.tally["done"] += 1
        return waiting

    def explain(self, waiting: dict[ImageFile, Result | None]) -> None:
        size = GROUP_ON_CPU if self.photos.model.device == "cpu" else GROUP_ON_GPU
        size = size if self.photos.classes else 1  # a detector's boxes fill a batch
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
                image = decode_image(data, self.photos.pixel_range)
                file = file._replace(digest=digest_of(data))  # it may have changed while it waited
                framing = Framing.of(image, self.photos.model.crop)._asdict()
                origin = {"pixel_range": image.info["pixel_range"], "framing": framing}
                yield Job(file, own, self.photos.model.prepare(image), origin)

    def _explained(self, jobs: Sequence[Job]) -> list[list[ExplanationSet]]:
        truths = [self.photos.truths.get(job.file.path) for job in jobs]
        return self.explainer.explain([job.image for job in jobs], truths)

    def _record(self, job: Job, outcome: list[ExplanationSet] | Exception) -> None:
        if isinstance(outcome, Exception):
            cause = str(outcome) or type(outcome).__name__
            self.fail(job.file.path, f"the model fails on this image: {cause}")
            return
        sets = [replace(each, origin=each.origin | job.origin) for each in outcome]
        with self._failing(job.file.path, FileExistsError):
            lines = map(_describe, self.results.add(job.file, sets, job.own))
            tqdm.write("\n".join(lines) or f"{printable(job.file.path)}: nothing is detected")
            self.tally["explained"] += 1

    @contextmanager
    def _failing(self, path: Path, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            self.fail(path, str(error))

    def fail(self, path: Path, cause: str) -> None:
        tell(path, cause)
        self.results.add_failure(path, cause)
        self.tally["failed"] += 1


def _describe(each: ExplanationSet) -> str:
    line = f"{each.name}: {each.target_name} ({each.confidence:.0%}), "
    line += f"{len(each)} explanation{'' if len(each) == 1 else 's'}"
    if each.outside is not None and len(each):
        line += f", {each.outside.mean():.0%} outside the box"
    return line if each.status is Status.EXPLAINED else f"{line} ({each.status})"
