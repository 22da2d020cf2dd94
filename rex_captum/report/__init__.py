"""One HTML file, which works offline, from a folder of saved sets."""

import json
from importlib.resources import files
from pathlib import Path

from rex_captum.storage import atomic_write

from .content import gather


def write_report(folder: Path) -> tuple[Path, list[str]]:
    """The report's path, and a message for each set that could not be read."""
    content = gather(folder)
    # No name can end the script element, and the page sets names as text only.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    page = _asset("page.html").replace("/*STYLE*/", _asset("page.css"))
    page = page.replace("/*SCRIPT*/", _asset("page.js")).replace("/*DATA*/", data)
    with atomic_write(folder / "report.html") as file:
        file.write(page.encode())
    return folder / "report.html", content["unread"]


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
