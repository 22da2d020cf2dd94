"""One HTML file, which works offline, from folders of saved sets."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from rex_captum.folder import RunFolder, claim
from rex_captum.storage import atomic_write

from .content import gather

COMPARISON = Path("comparison.html")
SCRIPTS = "basics address pictures findings overview comparison list image main".split()


def write_report(folders: Sequence[Path], out: Path | None = None) -> tuple[Path, list[str]]:
    """The report's path, and a message for each file that could not be read."""
    path = out or (RunFolder(folders[0]).report if len(folders) == 1 else COMPARISON)
    claim(path)
    content, unread = gather(folders)
    # No name can end the script element, and the page sets names as text only.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(_asset(f"scripts/{name}.js") for name in SCRIPTS)
    page = _asset("page.html").replace("/*STYLE*/", _asset("page.css"))
    page = page.replace("/*SCRIPT*/", script).replace("/*DATA*/", data)
    with atomic_write(path) as file:
        file.write(page.encode())
    return path, unread


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
