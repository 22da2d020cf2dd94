"""rex-captum audit and retest"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from rex_captum import Findings, shortcuts
from rex_captum.auditing import save_audit, to_explain
from rex_captum.config import checked_count
from rex_captum.folder import RunFolder, claim
from rex_captum.loading.datasets import Example
from rex_captum.loading.framing import Framing
from rex_captum.loading.image_files import printable
from rex_captum.loading.subject_files import SubjectFiles
from rex_captum.normalisation import Normalisation
from rex_captum.report import write_report

from .concepts import update_concepts
from .explain import opened
from .photos import Photos, tell
from .verdicts import Gate


class FileSource(shortcuts.Source):
    """Image files. One that cannot be read is named once, and then passed over."""

    def __init__(
        self, photos: Photos, files: list[Path], subjects: str | None, fail: Callable = tell
    ) -> None:
        if photos.classes is None:
            raise ValueError("Shortcuts are sought in classifiers. For a detector, use explain.")
        model, self._photos, self._files, self._fail = photos.model, photos, files, fail
        device = torch.device(model.device)
        super().__init__(model.network, photos.config, device, range(len(files)))
        if subjects is not None and subjects.lower() == "false":
            self.subjects = shortcuts.checked_subjects(False)
        elif subjects is not None:
            masks = SubjectFiles(Path(subjects), files, self._framing)
            self.subjects = shortcuts.SubjectsByRow(masks.__getitem__, len(files))
        if photos.names:  # labels may name only some
            self.names = {at: f"class {at}" for at in range(photos.classes)} | photos.names
        self.normalisation = Normalisation(model.mean, model.std)
        self.failed: set[int] = set()

    def read(self, keys: Sequence[int]) -> Iterator[tuple[Example, Tensor]]:
        wanted = {key: self._files[key] for key in keys if key not in self.failed}
        for key, path in tqdm(wanted.items(), "Reading", leave=False, delay=2):
            try:
                image = self._photos.model.prepare(self._photos.decode(path))
            except (OSError, ValueError) as error:
                self.failed.add(key)
                self._fail(path, str(error))
            else:
                yield Example(key, key, printable(path), self._photos.truths.get(path)), image

    def count(self) -> int:
        return len(self.keys) - len(self.failed)

    def _framing(self, key: int) -> Framing:
        return Framing.of(self._photos.decode(self._files[key]), self._photos.model.crop)


def audit(
    subjects: str | None, num_images: int | None, flags: Mapping[str, Any], **options: Any
) -> int:
    """Find the shortcuts, explain a sample, write the report, and return the exit status."""
    count, out = checked_count("num_images", num_images), options["out"]
    gate = _gate(flags, RunFolder(out).verdicts)
    with opened(**options) as run:
        results, photos, files = run.results, run.photos, run.read()
        claim(results.folder.carriers, results.folder.findings)
        source = FileSource(photos, [each.path for each in files], subjects, run.fail)
        if not (findings := shortcuts.audit(source)).judged:
            if gate.check:
                return gate.after_audit(findings)
            raise ValueError(f"{findings}\nTo explain so few images, use rex-captum explain.")
        run.explain(run.reuse([files[key] for key in to_explain(source, findings, count)]))
        if results.is_outdated:
            raise ValueError(f"No image could be explained, so {out} stays as it was.\n{findings}")
        labels = {printable(path): photos.names[each] for path, each in photos.truths.items()}
        save_audit(findings, results.folder, results.record, labels)
        if (concepts := update_concepts(results, source.subjects.looks)).classes:
            print(f"\n{concepts}")
    print(f"\n{findings}\nSee {write_report([out])[0]}")
    return gate.after_audit(findings) or int(bool(run.tally["failed"]))


def retest(
    findings: Path, load: Callable[[], Photos], subjects: str | None, flags: Mapping[str, Any]
) -> int:
    """Print what saved findings do to another model."""
    gate = _gate(flags, RunFolder(findings if findings.is_dir() else findings.parent).retest)
    if not findings.is_dir():
        audits = [Findings.load(findings)]
    elif not (audits := (folder := RunFolder(findings)).load_findings(folder.load_record())):
        raise ValueError(f"{findings} holds no findings. Name the --out of rex-captum audit.")
    if not (saved := [each for some in audits for each in some]):
        print(f"{findings} holds no finding.")
        return gate.after_retest([])
    source = FileSource(photos := load(), list(photos.found.files.values()), subjects)
    tested = shortcuts.retest(saved, source)
    for before, now in zip(saved, tested, strict=True):
        verdict = " It is confirmed." if now.verdict == "confirmed" else ""  # others say so
        print(f"Before: {before}\nNow:    {now}{verdict}")
    return gate.after_retest(tested) or int(bool(source.failed))


def _gate(flags: Mapping[str, Any], usual_path: Path) -> Gate:
    return Gate(flags["check"], flags["allow"] or [], flags["strict"], flags["json"] or usual_path)
