"""What the log says of a run. Most things are said once in a fit."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from rex_captum.shortcuts import one_class_problem

from .alarm import class_in, key_of
from .run import Run
from .state import Cache, Memory

MOST_NAMED = 20  # skipped images, in one message


class Notice(NamedTuple):
    """A message that is news if any of its topics is."""

    message: str
    topics: set[str]


def news_of(run: Run, memory: Memory, cache: Cache) -> Iterator[str]:
    """Every process must go through them, since that notes what has been told."""
    for stage, cause in run.failures.items():
        yield f"failed to {stage}, and logs the worst value of each figure it lacks. {cause}"
    if (skipped := run.explanations.skipped) and run.explanations.sets:
        named = "".join(f"\nSkipped {x}: {skipped[x]}" for x in islice(skipped, MOST_NAMED))
        yield f"could not explain {len(skipped)} images.{named}"
    for finding in run.findings:
        if key_of(finding) not in memory.announced:
            memory.announced.append(key_of(finding))
            yield f"found a shortcut. {finding}"
    for message, topics in chain(_on_the_model(run), _on_the_alarm(run, memory), _on_schedule(run)):
        if not topics <= cache.told:
            cache.told |= topics
            yield message


def _on_the_model(run: Run) -> Iterator[Notice]:
    findings = run.findings
    for item in findings.to_review:
        yield Notice(f"found something to review. {item}", {f"review {key_of(item)}"})
    if problem := one_class_problem(run.collection.counts.elements(), run.names):
        yield Notice(f"has little to go on at epoch {run.when['epoch']}: {problem}.", {"one class"})
    else:
        yield from _on_whole_images(run)
    if run.has_sought and findings.images and (findings.judged or not problem):
        reasons = {x.reason for x in findings.checks if x.verdict in ("untested", "inconclusive")}
        lines = [f"looked for shortcuts. {findings.checked}", *findings.notes]
        yield Notice("\n".join(lines), reasons | {"looked"})


def _on_whole_images(run: Run) -> Iterator[Notice]:
    sets = run.explanations.sets.values()
    totals = Counter(found.target_name for found in sets)
    whole = Counter(found.target_name for found in sets if len(found) and not found.is_explained)
    for name, count in whole.items():
        if 2 * count > totals[name]:
            message = (
                f"found nothing smaller than the whole image for {count} of {totals[name]} images "
                f"of {name}, at epoch {run.when['epoch']}. They count as unexplained. The class "
                "may rest on the lack of something, or on a trait of the whole image."
            )
            yield Notice(message, {f"whole {name}"})


def _on_the_alarm(run: Run, memory: Memory) -> Iterator[Notice]:
    if run.when["stage"] == "fit" and run.findings.images:
        for key in sorted(memory.standing.keys() - map(key_of, run.findings)):
            kind, name = (
                key.rpartition(" ")[0],
                run.names.get(class_in(key), f"class {class_in(key)}"),
            )
            message = f"could neither confirm nor clear the {kind} of {name}, so the alarm stays."
            yield Notice(message, {key})


def _on_schedule(run: Run) -> Iterator[Notice]:
    if forecast := run.schedule.forecast():
        yield Notice(forecast, {"schedule"})
