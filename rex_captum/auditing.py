"""An audit into a folder: findings, some explanations and a report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice, zip_longest
from os import PathLike
from typing import Any

import torch
from tqdm.auto import tqdm

from . import shortcuts
from .config import REXConfig
from .drawing import Channels
from .engine import checked_once, random_state_kept
from .folder import RunFolder, claim, write_table
from .loading.models import LoadedModel
from .methods import Explainer, summed
from .report import write_report
from .shortcuts import Findings, Source
from .storage import Record

EXPLAINED_CLASSES, EXPLAINED_IN_CLASS = 16, 6


def audit(
    model: Callable[..., Any],
    data: Any,
    config: REXConfig | None = None,
    *,
    out: str | PathLike[str] = "rex-out",
    num_images: int | None = None,
    overwrite: bool = False,
    class_names: Sequence[str] | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    subjects: Any = None,
    cues: Mapping[str, Callable[[torch.Tensor], torch.Tensor]] | None = None,
    device: torch.device | str | None = None,
) -> Findings:
    """Finds shortcuts as `find_shortcuts` does, explains some images, and writes `out/report.html`.

    Args:
        num_images: How many to explain. By default six of each class, for up to 16 classes.
        overwrite: Replace an earlier audit in `out`, once this one is ready.
    """
    check_count(num_images)
    source, folder = (
        shortcuts.data_source(model, data, config, subjects, cues, device),
        RunFolder(out),
    )
    with folder.locked(), random_state_kept(source.device), checked_once():
        claim(folder.carriers, folder.findings, folder.record_file, folder.report)
        earlier = folder.set_keys()
        if earlier and (not overwrite or folder.load_record().model.get("door") != "Python"):
            raise FileExistsError(
                f"{out} holds results. Choose another out, or pass overwrite=True to replace "
                "those of this function."
            )
        normalisation = shortcuts.given_normalisation(mean, std)
        findings = shortcuts.audit(source, class_names, normalisation)
        chosen = source.classified(to_explain(source, findings, num_images))
        facts = {"model": getattr(model, "__name__", type(model).__name__)}
        explainer = _explainer(source, *normalisation or (None, None))
        names, sets = dict(enumerate(map(str, class_names or ()))), {}
        for examples, images in tqdm(chosen, "REX", leave=False, disable=None):
            found = explainer.explain(list(images), [each.label for each in examples])
            for example, (each,) in zip(examples, found, strict=True):
                sets[f"{example.key:07d}"] = replace(
                    each,
                    name=example.file or f"image {example.key}",
                    label=names.get(each.target),
                    true_label=None if example.label is None else names.get(example.label),
                    origin=each.origin | facts,
                )
        record = Record(model=facts | {"door": "Python"}, settings=asdict(source.config))
        luck = summed(pair for each in sets.values() for pair in each.origin["luck"].items())
        record.totals = {"sets": len(sets), "luck": luck}
        save_audit(findings, folder, record, {})
        for key, each in sets.items():
            folder.save_set(key, each)
        folder.save_record(replace(record, findings=record.findings[:1]))
        # Only now that all is saved does the earlier audit go.
        for key in set(earlier) - sets.keys():
            folder.remove_set(key)
        folder.remove_outputs(but=[folder.record_file, folder.findings, folder.carriers])
    write_report([folder.path])
    return findings


def _explainer(source: Source, mean: Any, std: Any) -> Explainer:
    def network(images: torch.Tensor) -> Any:
        return source.model(images.movedim(1, source.axis))

    given: Any = source.model if source.axis == 1 else network
    model = LoadedModel("", given, None, mean, std, None, device=str(source.device))
    others = (image for _, image in source.read(shortcuts.drawn(source, 32)))
    return Explainer(model, replace(source.config, channel_axis=1), None, None, others, {}, None)


def check_count(num_images: int | None) -> None:
    if not (num_images is None or (isinstance(num_images, int) and num_images > 0)):
        raise ValueError(f"num_images must be a whole number of at least 1, not {num_images!r}.")


def to_explain(source: Source, findings: Findings, count: int | None) -> list[int]:
    """The classes in turn: those with a shortcut, and then the commonest."""
    by_class = defaultdict(list)
    for key, target in source.predictions.items():
        by_class[target].append(key)
    suspected = {each.target for each in findings}
    order = sorted(by_class, key=lambda target: (target not in suspected, -len(by_class[target])))
    lists = [by_class[target] for target in order]
    if count is None:
        return [key for some in lists[:EXPLAINED_CLASSES] for key in some[:EXPLAINED_IN_CLASS]]
    in_turn: Iterable[int] = (
        key for keys in zip_longest(*lists) for key in keys if key is not None
    )
    return list(
        islice(chain(in_turn, (x for x in source.keys if x not in source.predictions)), count)
    )


def save_audit(
    findings: Findings, folder: RunFolder, record: Record, labels: Mapping[str, str]
) -> None:
    """An earlier audit's findings stay beside these, unless they are the same."""
    if folder.findings.exists():
        both = Findings.load(folder.findings), findings
        earlier, now = ((str(some), [each.names for each in some]) for some in both)
        if earlier != now:
            folder.set_findings_aside(record)
    folder.save_findings(findings, record)
    record.totals |= {"accuracy": findings.accuracy, "checked": findings.checked}
    rows = [
        [
            name or f"image {at}",
            labels.get(name or "", ""),
            number,
            each.kind,
            each.label,
            *(box or [""] * 4),
        ]
        for number, each in enumerate(findings, 1)
        for at, name, box in zip_longest(each.carriers, each.names, each.boxes or ())
        if name or at is not None
    ]
    write_table(folder.carriers, rows)
