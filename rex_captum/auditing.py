"""An audit into a folder: findings, some explanations and a report."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from itertools import zip_longest
from os import PathLike
from typing import Any

from torch import Tensor
from tqdm.auto import tqdm

from . import shortcuts
from .config import REXConfig, checked_count
from .engine import REFERENCE_IMAGES, checked_once, random_state_kept
from .folder import RunFolder, claim, write_table
from .methods import Explainer
from .report import write_report
from .results import ExplanationSet
from .shortcuts import Findings, Source
from .storage import Record, summed

EXPLAINED_CLASSES, EXPLAINED_IN_CLASS = 16, 6


def audit(
    model: Callable[..., Any],
    data: Any,
    config: REXConfig | None = None,
    *,
    out: str | PathLike[str] = "rex-out",
    num_images: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Findings:
    """Finds shortcuts, explains some images, and writes `out/report.html`.

    Args:
        num_images: How many to explain. By default six of each class, for up to 16 classes.
        overwrite: Replace an earlier audit in `out`, once this one is ready.
        options: Those of `find_shortcuts`.
    """
    count, folder = checked_count("num_images", num_images), RunFolder(out)
    source = shortcuts.DataSource(model, data, config, **options)
    with folder.locked(), random_state_kept(source.device), checked_once():
        claim(folder.carriers, folder.findings, folder.record_file, folder.report)
        earlier = folder.set_keys()
        if earlier and (not overwrite or folder.load_record().model.get("door") != "Python"):
            raise FileExistsError(
                f"{out} holds results. Choose another out, or pass overwrite=True to replace "
                "those of this function."
            )
        findings, name = shortcuts.audit(source), getattr(model, "__name__", type(model).__name__)
        sets = dict(_explained(source, to_explain(source, findings, count), name))
        record = Record(model={"model": name, "door": "Python"}, settings=asdict(source.config))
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


def _explained(source: Source, keys: list[int], model: str) -> Iterator[tuple[str, ExplanationSet]]:
    def moved(images: Tensor) -> Any:
        return source.model(images.movedim(1, source.axis))

    network = source.model if source.axis == 1 else moved
    config = replace(source.config, channel_axis=1)
    others = (image for _, image in source.read(source.drawn(2 * REFERENCE_IMAGES)))
    explainer = Explainer(network, source.device, config, others, *source.normalisation or ())
    for examples, images in tqdm(source.classified(keys), "REX", leave=False, disable=None):
        found = explainer.explain(list(images), [each.label for each in examples])
        for example, (each,) in zip(examples, found, strict=True):
            name = example.file or f"image {example.key}"
            yield f"{example.key:07d}", each.named(name, example.label, source.names, model=model)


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
    in_turn = [key for keys in zip_longest(*lists) for key in keys if key is not None]
    return (in_turn + [key for key in source.keys if key not in source.predictions])[:count]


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
    rows = []
    for number, each in enumerate(findings, 1):
        boxes: Any = each.boxes or [[""] * 4] * len(each.carriers)
        for file, box in zip(each.carrier_names, boxes, strict=True):
            if file is not None:
                rows.append([file, labels.get(file, ""), number, each.kind, each.label, *box])
    write_table(folder.carriers, rows)
