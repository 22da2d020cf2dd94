"""The rex-captum command."""

import io
import sys
from collections.abc import Sequence
from dataclasses import fields
from functools import partial

from rex_captum import REXConfig
from rex_captum.loading.models import ModelOptions

from .explain import explain
from .masks import export_masks
from .options import parse
from .photos import Photos

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that it cannot show must not end the run
    try:
        command, options = parse(sys.argv[1:] if argv is None else argv)
        if command == "demo":
            from .demo import run_demo  # imports Lightning, which the other commands do without

            run_demo(options["out"])
            return 0
        if command == "masks":
            return export_masks(options["folder"])
        if command == "report":
            from rex_captum.report import write_report  # imports torchmetrics, which takes seconds

            path, unread = write_report(options["folders"], options["out"])
            for message in unread:
                print(message, file=sys.stderr)
            print(f"Wrote {path}")
            return int(bool(unread))
        config = REXConfig(**{each.name: options.pop(each.name) for each in fields(REXConfig)})
        model = ModelOptions(**{each.name: options.pop(each.name) for each in fields(ModelOptions)})
        paths, pixel_range = options.pop("paths"), options.pop("pixel_range")
        options["load"] = partial(Photos, paths, model, config, pixel_range)
        if command == "explain":
            return explain(**options)
        from .audit import audit, retest  # imports the report

        options["flags"] = {
            name: options.pop(name) for name in ("check", "allow", "strict", "json")
        }
        return audit(**options) if command == "audit" else retest(**options)
    except (OSError, ValueError) as error:
        print(f"rex-captum: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rex-captum: interrupted. Run the same command to go on.", file=sys.stderr)
        return INTERRUPTED
