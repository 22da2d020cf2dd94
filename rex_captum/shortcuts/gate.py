"""What should fail a build, and what should only be pointed out."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from .trials import Check

if TYPE_CHECKING:
    from .findings import Findings

Allowed: TypeAlias = Iterable[tuple[str | int, str]]  # a class's name or number, and a kind
MOST_TOLD = 10


class Objections(NamedTuple):
    """A sentence for each."""

    failures: list[str]
    doubts: list[str]


def objections_to(findings: "Findings", allow: Allowed = ()) -> Objections:
    allowed = checked_allowances(allow)
    shortcuts = [each for each in findings if not is_allowed(each, allowed)]
    failures = [f"A shortcut is confirmed. {x}" for x in shortcuts if x.verdict == "confirmed"]
    if not findings.judged:
        reasons = dict.fromkeys(check.reason for check in findings.checks)
        failures.append(" ".join([findings.checked, *(f"Cause: {each}." for each in reasons)]))
    doubts = [findings.doubt] if findings.doubt else []
    doubts += [f"To review, {x}" for x in findings.to_review if not is_allowed(x, allowed)]
    told = {(each.target, each.kind) for each in findings.to_review}
    open_checks = [
        f"{check.verdict.capitalize()}, {check.kind} in {check.label}: {check.reason}."
        for check in findings.checks
        if check.verdict in ("inconclusive", "untested") and findings.judged
        if (check.target, check.kind) not in told and not is_allowed(check, allowed)
    ]
    more = [f"And {len(open_checks) - MOST_TOLD} more."] if len(open_checks) > MOST_TOLD else []
    return Objections(failures, doubts + open_checks[:MOST_TOLD] + more)


def is_allowed(check: Check, allowed: Sequence[tuple[str, str]]) -> bool:
    names = check.label.casefold(), str(check.target)
    return any(name in names and kind == check.kind.casefold() for name, kind in allowed)


def checked_allowances(allow: Allowed) -> list[tuple[str, str]]:
    pairs = list(allow)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError(
            f'allow must be a list of classes with kinds, such as [("stop sign", "patch")], not '
            f"{allow!r:.60}."
        )
    return [(str(name).strip().casefold(), str(kind).strip().casefold()) for name, kind in pairs]
