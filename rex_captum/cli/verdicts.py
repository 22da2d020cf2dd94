"""What `audit` and `retest` tell a build: verdicts as JSON, and an exit status."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from rex_captum import Findings, Shortcut
from rex_captum.folder import claim
from rex_captum.shortcuts import Check, checked_allowances, is_allowed, objections_to
from rex_captum.storage import atomic_write

FAILED_CHECK = 3


@dataclass
class Gate:
    """The flags `--check`, `--allow`, `--strict` and `--json`."""

    check: bool
    allow: list[str]
    strict: bool
    path: Path

    def __post_init__(self) -> None:
        if odd := [each for each in self.allow if ":" not in each]:
            raise ValueError(
                f"--allow takes CLASS:KIND, such as 'stop sign:patch', not {odd[0]!r}."
            )
        if (self.allow or self.strict) and not self.check:
            raise ValueError("--allow and --strict change what --check fails on. Add --check.")
        self._allowed = checked_allowances(
            (x[0], x[2]) for x in (y.rpartition(":") for y in self.allow)
        )
        claim(self.path)

    def after_audit(self, findings: Findings) -> int:
        failures, doubts = objections_to(findings, self._allowed)
        return self._told(findings.checks, failures + doubts if self.strict else failures)

    def after_retest(self, tested: Sequence[Shortcut]) -> int:
        failures = [
            f"{each.label}, {each.kind}, is {each.verdict}: {each.reason}."
            for each in tested
            if each.verdict != "cleared" and not is_allowed(each, self._allowed)
        ]
        return self._told(tested, failures)

    def _told(self, checks: Iterable[Check], failures: list[str]) -> int:
        rows = [{field.name: getattr(x, field.name) for field in fields(Check)} for x in checks]
        content = {"format": "rex-captum verdicts", "version": 1, "passed": not failures}
        with atomic_write(self.path) as file:
            file.write(
                json.dumps(content | {"failures": failures, "checks": rows}, indent=1).encode()
            )
        if not (self.check and failures):
            return 0
        print("The check failed.", *failures, sep="\n", file=sys.stderr)
        return FAILED_CHECK
