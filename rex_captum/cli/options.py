"""Flags, the config file and help, all derived from the dataclasses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from rex_captum import REXConfig
from rex_captum.loading.models import ModelOptions
from rex_captum.loading.text import parse_data, read_text
from rex_captum.methods import PRESETS
from rex_captum.removal import BY_NAME
from rex_captum.targets.boxes import THRESHOLD

COMMANDS = {
    "demo": "Catch a shortcut in a training, and remove it.",
    "audit": "Find the shortcuts that a model leans on, and their files.",
    "retest": "Test saved findings on another model or checkpoint.",
    "explain": "Explain images, and the images in folders.",
    "masks": "Write FOLDER/masks: a PNG for each, in its photo's pixels.",
    "report": "Write a page on a folder's sets, or compare folders.",
}
HELP = {
    "findings": "The --out of audit, or a file of findings.",
    "paths": "Image files, folders, and CSVs of files and labels.",
    "folder": "The --out of explain or audit.",
    "folders": "The --out of explain or audit, or a callback's dirpath.",
    "--size": "The input's side, or height and width.",
    "--mean": "Taken from pixels in 0 to 1. One value serves all channels.",
    "--std": "What to divide by after that.",
    "--pixel_range": "Black and white in 16-bit, 32-bit and float files, such as 0 4095.",
    "--out": "The folder to write.",
    "--overwrite": "Explain again, and remove all results of another model or other settings.",
    "--config": "A YAML or JSON file of REX settings. Flags win over it.",
    "--subjects": "A folder of masks named like the images, a CSV of file, left, top, right and "
    "bottom, or false to leave backgrounds untested. By default DINOv2 finds them.",
    "--num_images": "To explain. By default up to 96, shared by the classes.",
    "--check": "Exit with 3 if a shortcut is confirmed, no class can be judged, or a retest is not "
    "cleared.",
    "--allow": "CLASS:KIND, which --check accepts. It may be given again.",
    "--strict": "Make --check fail on what is inconclusive, to review or untested too.",
    "--json": "The file for the verdicts. By default verdicts.json in --out, or for a retest "
    "retest.json beside the findings.",
    "--threshold": "The score that a detector's box must exceed.",
}


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name and its options."""
    parser = ArgumentParser(prog="rex-captum", description="See why an image classifier decides.")
    commands, by_name = parser.add_subcommands(dest="command"), _commands()
    for name, command in by_name.items():
        commands.add_subcommand(name, command, help=command.description)
    words = [_spelled_out(*pair) for pair in zip(argv, [*argv[1:], ""], strict=False)]
    parsed = parser.parse_args(words)
    if path := parsed[parsed.command].get("config"):
        _add_settings(settings := ArgumentParser(exit_on_error=False))
        text = read_text(Path(path))  # the parser's own reader knows only the locale's encoding
        try:
            given = settings.parse_object(_settings_in(text))
        except (ArgumentError, ValueError) as error:
            raise ValueError(f"{path}: {error}. See rex-captum explain --help.") from error
        by_name[parsed.command].set_defaults(given.as_dict())
        parsed = parser.parse_args(words)
    options = parsed[parsed.command].as_dict()
    options.pop("config", None)
    return parsed.command, options


def _commands() -> dict[str, ArgumentParser]:
    commands = {name: ArgumentParser(description=text) for name, text in COMMANDS.items()}
    demo, audit, retest, explain, masks, report = commands.values()

    def add(name: str, *parsers: ArgumentParser, **options: Any) -> None:
        for each in parsers:
            each.add_argument(name, help=HELP[name], **options)

    add("findings", retest, type=Path)
    add("paths", explain, audit, retest, nargs="+")
    for each in (explain, audit, retest):
        each.add_class_arguments(ModelOptions, skip={"size", "mean", "std"})
    # By hand, so that they take "0.5 0.5 0.5" and not a YAML list.
    for name in ("--size", "--mean", "--std", "--pixel_range"):
        add(name, explain, audit, retest, type=int if name == "--size" else float, nargs="+")
    add("--out", demo, type=Path, default=Path("rex-demo"))
    add("--out", explain, audit, type=Path, default=Path("rex-out"))
    add("--overwrite", explain, audit, action="store_true")
    add("--config", explain, audit)
    add("--subjects", audit, retest)
    add("--check", audit, retest, action="store_true")
    add("--allow", audit, retest, action="append")
    add("--strict", audit, retest, action="store_true")
    add("--json", audit, retest, type=Path)
    add("--num_images", audit, type=int)
    add("--threshold", explain, type=float, default=THRESHOLD)
    add("folder", masks, type=Path)
    add("folders", report, type=Path, nargs="+")
    default = "By default FOLDER/report.html, or for several comparison.html."
    report.add_argument("--out", type=Path, help=default)
    _add_settings(explain)
    _add_settings(audit)
    retest.add_class_arguments(REXConfig)
    return commands


def _settings_in(text: str) -> dict[str, Any]:
    given = parse_data(text) or {}
    if not isinstance(given, dict):
        raise ValueError("write one 'setting: value' a line")
    names = [str(key).replace("-", "_") for key in given]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is given again with dashes. Keep one")
    return dict(zip(names, given.values(), strict=True))


def _add_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--removal", choices=list(BY_NAME), help="By default a measured flat fill.")
    # A permutation would tie each image's result to the others that it is explained with.
    rankings = [name for name in PRESETS if name != "permutation"]
    parser.add_argument("--ranking", choices=rankings, help="By default causal responsibility.")
    parser.add_class_arguments(REXConfig)


def _spelled_out(word: str, following: str) -> str:
    """Lets --max-overlap stand for --max_overlap, and a bare --minimal for --minimal=true."""
    if not word.startswith("--"):
        return word
    name, equals, value = word[2:].partition("=")
    name = name.replace("-", "_")
    is_switch = isinstance(getattr(REXConfig, name, getattr(ModelOptions, name, None)), bool)
    if is_switch and not equals and following.lower() not in ("true", "false"):
        return f"--{name}=true"
    return f"--{name}{equals}{value}"
