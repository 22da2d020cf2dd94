"""rex-captum audit and retest"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from rex_captum import Findings, REXConfig, shortcuts
from rex_captum.auditing import check_count, save_audit, to_explain
from rex_captum.folder import RunFolder, claim
from rex_captum.loading.datasets import Example
from rex_captum.loading.depth import Range, checked_range
from rex_captum.loading.framing import Framing
from rex_captum.loading.image_files import find_images, printable, read_file
from rex_captum.loading.images import decode_image
from rex_captum.loading.labels import true_labels
from rex_captum.loading.models import LoadedModel
from rex_captum.loading.subject_files import SubjectFiles
from rex_captum.report import write_report

from .explain import opened
from .recipe import check_fit


class FileSource(shortcuts.Source):
    """Image files. One that cannot be read is named once, and then passed over."""

    def __init__(
        self,
        model: LoadedModel,
        config: REXConfig,
        files: Sequence[Path],
        truths: Mapping[Path, tuple[int, str]],
        pixel_range: Range | None,
        fail: Callable[[Path, str], None],
        subjects: str | None,
        classes: int,
    ) -> None:
        super().__init__(
            model.network, model.configured(config), torch.device(model.device), range(len(files))
        )
        self._decode = lambda key: decode_image(read_file(files[key]), pixel_range)
        self._prepare, crop = model.prepare, model.crop
        if subjects is not None and subjects.lower() == "false":
            self.subjects = shortcuts.checked_subjects(False)
        elif subjects is not None and crop is not None:
            masks = SubjectFiles(Path(subjects), files, lambda x: Framing.of(self._decode(x), crop))
            self.subjects = shortcuts.SubjectsByRow(masks)
        self._files, self._truths, self._fail = files, truths, fail
        self.failed: set[int] = set()
        self.normalisation = shortcuts.given_normalisation(model.mean, model.std)
        self.names = model.class_names or _all_named(dict(truths.values()), classes)

    def read(self, keys: Sequence[int]) -> Iterator[tuple[Example, Tensor]]:
        wanted = [key for key in keys if key not in self.failed]
        for key in tqdm(wanted, "Reading", leave=False, delay=2):
            path = self._files[key]
            try:
                image = self._prepare(self._decode(key))
            except (OSError, ValueError) as error:
                self.failed.add(key)
                self._fail(path, str(error))
            else:
                yield Example(key, key, printable(path), self._truths.get(path, [None])[0]), image

    def count(self) -> int:
        return len(self.keys) - len(self.failed)


def _all_named(names: Mapping[int, str], classes: int) -> list[str] | None:
    return [names.get(at, f"class {at}") for at in range(classes)] if names else None


def audit(
    paths: list[str],
    load: Callable[[], LoadedModel],
    config: REXConfig,
    out: Path,
    subjects: str | None,
    num_images: int | None,
    **options: Any,
) -> int:
    """Find the shortcuts, explain a sample, write the report, and return the exit status."""
    check_count(num_images)
    with opened(paths, load, config, out=out, **options) as run:
        if run.explainer.detects:
            raise ValueError("Shortcuts are sought in classifiers. For a detector, use explain.")
        results = run.results
        claim(results.folder.carriers, results.folder.findings)
        files, pixel_range = run.read(), results.recipe.pixel_range
        source = FileSource(
            run.model,
            config,
            [each.path for each in files],
            results.truths,
            pixel_range,
            run.fail,
            subjects,
            run.classes,
        )
        findings = shortcuts.audit(source, source.names, source.normalisation)
        if not findings.judged:
            raise ValueError(f"{findings}\nTo explain so few images, use rex-captum explain.")
        run.explain(run.reuse([files[key] for key in to_explain(source, findings, num_images)]))
        if results.is_outdated:
            raise ValueError(f"No image could be explained, so {out} stays as it was.\n{findings}")
        labels = {printable(path): name for path, (_, name) in results.truths.items()}
        save_audit(findings, results.folder, results.record, labels)
    print(f"\n{findings}\nSee {write_report([out])[0]}")
    return int(bool(run.tally["failed"]))


def retest(
    findings: Path,
    paths: list[str],
    load: Callable[[], LoadedModel],
    config: REXConfig,
    pixel_range: list[float] | None,
    subjects: str | None,
) -> int:
    """Print what saved findings do to another model."""
    folder = RunFolder(findings)
    audits = (
        folder.load_findings(folder.load_record())
        if findings.is_dir()
        else [Findings.load(findings)]
    )
    if not audits:
        raise ValueError(f"{findings} holds no findings. Name the --out of rex-captum audit.")
    if not (saved := [each for some in audits for each in some]):
        print(f"{findings} holds no finding.")
        return 0
    found, model = find_images(paths), load()
    files = list(found.files.values())
    print(model, file=sys.stderr)
    if (classes := check_fit(model, config, ())) is None:
        raise ValueError("Shortcuts are tested on classifiers, and this model is a detector.")

    def fail(path: Path, cause: str) -> None:
        tqdm.write(f"{printable(path)}: {cause}", sys.stderr)

    truths = true_labels(found, paths, model.class_names, classes)
    source = FileSource(
        model, config, files, truths, checked_range(pixel_range), fail, subjects, classes
    )
    tested = shortcuts.retest(saved, source, source.names, source.normalisation)
    for before, now in zip(saved, tested, strict=True):
        print(f"Before: {before}\nNow:    {now}")
    return int(bool(source.failed))
