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
from .concepts import PER_CLASS, by_class, group_classes, with_mistakes
from .config import REXConfig, checked_count
from .engine import REFERENCE_IMAGES, checked_once, random_state_kept
from .folder import RunFolder, claim, write_table
from .methods import Explainer
from .report import write_report
from .results import ExplanationSet
from .shortcuts import Findings, Source
from .storage import Record, summed

EXPLAINED, EXPLAINED_CLASSES = 96, 16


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
        num_images: How many to explain. By default 96, shared by up to 16 classes, and at most 24
            of one.
        overwrite: Replace an earlier audit in `out`, once this one is ready.
        options: Those of `find_shortcuts`.
    """
    count, folder = checked_count("num_images", num_images), RunFolder(out)
    source = shortcuts.DataSource(model, data, config, **options)
    with folder.locked(), random_state_kept(source.device), checked_once():
        claim(folder.carriers, folder.findings, folder.concepts, folder.record_file, folder.report)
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
        classes = by_class((int(key), found) for key, found in sets.items())
        looks = source.subjects.looks
        concepts = group_classes(classes, looks, source.normalisation, source.device)
        save_audit(findings, folder, record, {})
        folder.save_concepts(concepts)
        for key, each in sets.items():
            folder.save_set(key, each)
        folder.save_record(replace(record, findings=record.findings[:1]))
        # Only now that all is saved does the earlier audit go.
        for key in set(earlier) - sets.keys():
            folder.remove_set(key)
        kept = folder.record_file, folder.findings, folder.carriers, folder.concepts
        folder.remove_outputs(but=kept)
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
    given = defaultdict(list)
    for example in source.classified_so_far.values():
        given[example.prediction].append(example)
    suspected = {each.target for each in findings}
    order = sorted(given, key=lambda target: (target not in suspected, -len(given[target])))
    if count is None:
        order = order[:EXPLAINED_CLASSES]
        share = min(EXPLAINED // len(order), PER_CLASS)
        chosen = (with_mistakes(given[target], lambda x: x.is_mistake, share) for target in order)
        return [example.key for some in chosen for example in some]
    lists = [[example.key for example in given[target]] for target in order]
    in_turn = [key for keys in zip_longest(*lists) for key in keys if key is not None]
    return (in_turn + [key for key in source.keys if key not in source.classified_so_far])[:count]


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
