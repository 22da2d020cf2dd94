"""Reads users' text files."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import yaml


def read_text(path: Path) -> str:
    """UTF-8, or the Unicode that its byte-order mark names."""
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data)).replace("\ufeff", "")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8, and its code page cannot be told. Save it as UTF-8."
        ) from error


def read_table(path: Path) -> list[list[str]]:
    """The rows of a CSV as spreadsheets save it, without empty ones."""
    text = re.sub(r"\Asep=.\s*", "", read_text(path).strip())
    mark = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=mark, skipinitialspace=True)
    return [cells for row in rows if any(cells := [each.strip() for each in row])]


def parse_data(text: str) -> Any:
    """YAML or JSON. Tabs count as spaces, which YAML alone does not allow."""
    try:
        return yaml.load(text.expandtabs(), _StrictLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid JSON or YAML: {error}") from error


class _StrictLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two keys, and read 010 as eight."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ValueError(
                    f"{key.value!r} is given again in line {key.start_mark.line + 1}. Keep one"
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_StrictLoader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
