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


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name and its options."""
    demo = ArgumentParser(description="Catch a shortcut in a training, and remove it.")
    demo.add_argument("--out", type=Path, default=Path("rex-demo"), help="The folder to write.")

    settings = ArgumentParser(exit_on_error=False)
    _add_settings(settings)

    explain = ArgumentParser(description="Explain images, and the images in folders.")
    audit = ArgumentParser(description="Find the shortcuts that a model leans on, and their files.")
    retest = ArgumentParser(description="Test saved findings on another model or checkpoint.")
    retest.add_argument("findings", type=Path, help="The --out of audit, or a file of findings.")
    for each in (explain, audit, retest):
        _add_images_and_model(each)
    for each in (explain, audit):
        _add_folder(each)
        _add_settings(each)
    for each in (audit, retest):
        each.add_argument(
            "--subjects",
            help="A folder of masks named like the images, a CSV of file, left, top, right and "
            "bottom, or false to leave backgrounds untested. By default DINOv2 finds them.",
        )
    audit.add_argument("--num_images", type=int, help="To explain. By default six of each class.")
    retest.add_class_arguments(REXConfig)
    explain.add_argument(
        "--threshold",
        type=float,
        default=THRESHOLD,
        help="The score that a detector's box must exceed.",
    )

    masks = ArgumentParser(description="Write FOLDER/masks: a PNG for each, in its photo's pixels.")
    masks.add_argument("folder", type=Path, help="The --out of explain or audit.")

    report = ArgumentParser(description="Write a page on a folder's sets, or compare folders.")
    report.add_argument(
        "folders",
        type=Path,
        nargs="+",
        help="The --out of explain or audit, or a callback's dirpath.",
    )
    report.add_argument(
        "--out", type=Path, help="By default FOLDER/report.html, or for several comparison.html."
    )

    parser = ArgumentParser(prog="rex-captum", description="See why an image classifier decides.")
    commands = parser.add_subcommands(dest="command")
    by_name = {
        "demo": demo,
        "audit": audit,
        "retest": retest,
        "explain": explain,
        "masks": masks,
        "report": report,
    }
    for name, command in by_name.items():
        commands.add_subcommand(name, command, help=command.description)

    words = [_spelled_out(*pair) for pair in zip(argv, [*argv[1:], ""], strict=False)]
    parsed = parser.parse_args(words)
    if path := parsed[parsed.command].get("config"):
        # Read here, since the parser's own reader knows only the locale's encoding.
        text = read_text(Path(path))
        try:
            by_name[parsed.command].set_defaults(
                settings.parse_object(_settings_in(text)).as_dict()
            )
        except (ArgumentError, ValueError) as error:
            raise ValueError(f"{path}: {error}. See rex-captum explain --help.") from error
        parsed = parser.parse_args(words)
    options = parsed[parsed.command].as_dict()
    options.pop("config", None)
    return parsed.command, options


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


def _add_images_and_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", help="Image files, folders, and CSVs of files and labels."
    )
    # By hand, so that they take "0.5 0.5 0.5" and not a YAML list.
    parser.add_class_arguments(ModelOptions, skip={"size", "mean", "std"})
    parser.add_argument(
        "--size", type=int, nargs="+", help="The input's side, or height and width."
    )
    parser.add_argument(
        "--mean",
        type=float,
        nargs="+",
        help="Taken from pixels in 0 to 1. One value serves all channels.",
    )
    parser.add_argument("--std", type=float, nargs="+", help="What to divide by after that.")
    parser.add_argument(
        "--pixel_range",
        type=float,
        nargs="+",
        help="Black and white in 16-bit, 32-bit and float files, such as 0 4095 for 12 bits.",
    )


def _add_folder(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("rex-out"), help="The folder to write.")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="Explain the images again, and remove all results of another model or other settings.",
    )
    parser.add_argument("--config", help="A YAML or JSON file of REX settings. Flags win over it.")
