"""rex-captum explain"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm import tqdm

from rex_captum import REX, ExplanationSet, REXConfig, Status
from rex_captum.loading.images import decode_image, find_images
from rex_captum.loading.models import Model

from .folder import Folder, printable

# Images explained together: enough to fill batches, and little work to lose on an interrupt.
GROUP_ON_CPU = 4
GROUP_ON_GPU = 64


class Job(NamedTuple):
    path: Path
    digest: str
    image: torch.Tensor


def explain(
    paths: list[str],
    load: Callable[[], Model],
    config: REXConfig,
    removal: str | None,
    ranking: str | None,
    out: Path,
    overwrite: bool,
) -> int:
    """Explain what is not done yet, and return the exit status."""
    files = find_images(paths)
    model = load()
    parts = {"removal": removal, "ranking": ranking}
    folder = Folder(out, model.fingerprint(), config, parts, overwrite)
    rex = REX(model.network, config, removal=removal)
    failed, done = [], []

    def jobs(bar: tqdm) -> Iterator[Job]:
        for path in files:
            try:
                data = path.read_bytes()
                digest = hashlib.sha256(data).hexdigest()
                if not folder.is_done(path, digest):
                    yield Job(path, digest, model.prepare(decode_image(data)))
                    continue
                done.append(path)
            except (OSError, ValueError) as error:
                bar.write(f"{printable(path)}: {error}", sys.stderr)
                folder.add_failure(path, str(error))
                failed.append(path)
            bar.total = len(files) - len(done) - len(failed)  # or the time left would be off

    try:
        with tqdm(total=len(files), unit="image", smoothing=0) as bar:
            waiting = jobs(bar)
            size = GROUP_ON_CPU if model.device == "cpu" else GROUP_ON_GPU
            while group := list(islice(waiting, size)):
                for job, each in zip(
                    group, _explain(group, model, rex, ranking, folder), strict=True
                ):
                    folder.add(job.path, each)
                    bar.write(_describe(each))
                bar.update(len(group))
    finally:
        if folder.rows:
            folder.write_summary()
    explained = len(files) - len(done) - len(failed)
    print(f"{explained} explained, {len(done)} already done, {len(failed)} failed. See {out}")
    return int(bool(failed))


def _explain(
    group: list[Job], model: Model, rex: REX, ranking: str | None, folder: Folder
) -> list[ExplanationSet]:
    images = torch.stack([job.image for job in group]).to(model.device)
    _check_fit(model, rex, images[:1])
    sets = rex.explain(images, ranking=ranking)
    origin = {"model": model.name, "model_sha256": folder.model}
    return [
        replace(
            each,
            name=printable(job.path),
            label=model.class_names[each.target] if model.class_names else None,
            mean=model.mean,
            std=model.std,
            origin=each.origin | origin | {"image_sha256": job.digest},
        )
        for job, each in zip(group, sets, strict=True)
    ]


def _check_fit(model: Model, rex: REX, image: torch.Tensor) -> None:
    try:
        classes = rex.predict(image).classes
    except (AssertionError, RuntimeError) as error:
        raise ValueError(
            f"The model fails on an input of shape {tuple(image.shape)}: {error}\n"
            "Check --size, and that --mean has one value for each channel."
        ) from error
    if model.class_names and len(model.class_names) != classes:
        raise ValueError(
            f"--class_names has {len(model.class_names)} names, but the model has {classes} "
            "classes. Give one name a line, with no heading."
        )


def _describe(each: ExplanationSet) -> str:
    line = f"{each.name}: {each.target_name} ({each.confidence:.0%}), "
    line += f"{len(each)} explanation{'' if len(each) == 1 else 's'}"
    return line if each.status is Status.EXPLAINED else f"{line} ({each.status})"
