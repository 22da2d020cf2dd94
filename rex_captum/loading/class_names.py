"""Reads class names as lines, numbered lines, JSON or YAML."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .text import parse_data, read_text

# On any line, so that JSON under a comment is not taken for names.
JSON_START = re.compile(r"""^\s*(\{\s*(["'\d}]|$)|\[\s*(["'\[{\]]|\d+\s*,|$))""", re.MULTILINE)
SEPARATOR = r"\s*[:,;=|\t]\s*|\s+-\s+"
NUMBER = r"""["']?(?P<number>\d+(?:\.0+|(?:\.\d+)?[eE]\+0\d)?)["']?"""  # tables may write floats
NUMBER_FIRST = re.compile(rf"{NUMBER}(?:(?P<mark>{SEPARATOR}|[.)]\s+)|\s+)(?P<name>.+)")
NUMBER_LAST = re.compile(rf"(?P<name>.+?)(?:(?P<mark>{SEPARATOR})|\s+){NUMBER}")
AS_JSON = 'If the numbers belong to the names, give a JSON list, such as ["1 star", "2 stars"]'


def read_class_names(path: Path) -> list[str]:
    text = read_text(path)
    try:
        is_data = JSON_START.search(text) or re.search(r"^names\s*:", text, re.MULTILINE)
        names = _from_data(parse_data(text)) if is_data else _from_lines(text)
        names = [" ".join(name.replace("\0", "").split()) for name in names]
        if not names or "" in names:
            raise ValueError(
                f"it has no name for class {[*names, ''].index('')}. "
                "Give one name a line, with no empty lines between them"
            )
    except ValueError as error:
        raise ValueError(f"{path}: {error}.") from error
    return names


def _from_data(data: Any) -> list[str]:
    if isinstance(data, dict):
        # Hugging Face's config.json, or Ultralytics' data.yaml.
        parts = (data.get(key) for key in ("id2label", "label2id", "names"))
        data = next((each for each in parts if isinstance(each, dict | list)), data)
    if not isinstance(data, dict):
        return [_name(each) for each in data]
    # ImageNet's index has a WordNet id before each name.
    pairs = [
        (_name(key), _name(value[1] if isinstance(value, list) and len(value) == 2 else value))
        for key, value in data.items()
    ]
    has_number_keys = all(key.isdecimal() for key, _ in pairs)
    if not has_number_keys or all(isinstance(value, int) for value in data.values()):
        pairs = [(value, key) for key, value in pairs]
    if not all(number.isdecimal() for number, _ in pairs):
        raise ValueError("a map needs each class's number as its key or its value. Or give a list")
    return _in_order([(int(number), name) for number, name in pairs])


def _name(value: Any) -> str:
    if type(value) not in (str, int):
        raise ValueError(
            f"{value!r:.60} is not a name. Give a list or a map of names, and quote such as 'no'"
        )
    return str(value).encode("utf-16", "surrogatepass").decode("utf-16")  # JSON's escaped emoji


def _from_lines(text: str) -> list[str]:
    # Spreadsheets pad rows with separators.
    lines = [line.strip().rstrip(",; \t") for line in text.splitlines()]
    lines = [line.strip() for line in "\n".join(lines).strip().split("\n")]
    if all(line.startswith("- ") for line in lines):
        lines = [line[2:].strip() for line in lines]
    for pattern in (NUMBER_FIRST, NUMBER_LAST):
        matches = [pattern.fullmatch(line) for line in lines if line]
        rows = [match for match in matches if match]
        if not _is_numbering(rows, len(matches), pattern):
            continue
        if None in matches:
            odd = next(line for line in lines if line and not pattern.fullmatch(line))
            raise ValueError(
                f"most lines have a number, but {odd!r} has none. Remove any heading, and number "
                f"every class or none. {AS_JSON}"
            )
        return _in_order([(int(float(row["number"])), _unquoted(row["name"])) for row in rows])
    return [_unquoted(line) for line in lines]


def _is_numbering(rows: Sequence[re.Match[str]], lines: int, pattern: re.Pattern[str]) -> bool:
    """Tells the classes' numbers from those in names such as '30 mph' and 'grade 2'."""
    numbers = [int(float(row["number"])) for row in rows]
    if len(rows) < 2 or 2 * len(rows) <= lines:
        return False
    if all(row["mark"] for row in rows):
        return True
    if pattern is NUMBER_FIRST:
        return min(numbers) <= 1
    names_differ = len({row["name"] for row in rows}) == lines
    return names_differ and sorted(numbers) == list(range(min(numbers), min(numbers) + lines))


def _in_order(numbered: Sequence[tuple[int, str]]) -> list[str]:
    names = dict(numbered)
    if missing := sorted(set(range(len(numbered))) - names.keys()):
        cause = f"no name has the number {missing[0]}"
        if sorted(names) == list(range(1, len(numbered) + 1)):
            cause = "its numbers start at 1, so class 0 may be its first name or be left out"
        raise ValueError(f"{cause}. Number the model's outputs from 0, each once. {AS_JSON}")
    return [names[number] for number in range(len(names))]


def _unquoted(name: str) -> str:
    quoted = re.fullmatch(r"""(["'])((?:(?!\1).|\1\1)*)\1""", name)
    return quoted[2].replace(2 * quoted[1], quoted[1]) if quoted else name
