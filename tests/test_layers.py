"""Imports point one way, as docs/architecture.md says."""

import ast
import subprocess
import sys
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = (
    "version config search storage engine locations normalisation drawing loading plotting targets "
    "removal behavior summaries results methods concepts shortcuts concept_search folder "
    "meaningful metrics report auditing callbacks cli"
).split()
CORE = {"search", "storage", "engine", "drawing", "methods", "concepts", "shortcuts"}
FILES = {
    path: ("rex_captum", *path.relative_to(base).with_suffix("").parts)
    for base, folder in ((ROOT / "rex_captum", "."), (ROOT, "callbacks"))
    for path in sorted((base / folder).rglob("*.py"))
    if path != ROOT / "rex_captum/__init__.py"
}


def imports(path):
    """Each import from the package, also inside functions: its module's parts and its name."""
    running = path.read_text("utf-8").replace("if TYPE_CHECKING:\n    from", "# from")
    for node in ast.walk(ast.parse(running)):
        if isinstance(node, ast.ImportFrom):
            package = ".".join(FILES[path][:-1])
            parts = resolve_name("." * node.level + (node.module or ""), package).split(".")
            if parts[0] == "rex_captum":
                yield from ((parts[1:], alias.name) for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=lambda path: ".".join(FILES[path][1:]))
def test_a_module_imports_only_from_below(path):
    own = FILES[path][1]
    for parts, name in imports(path):
        layer = parts[0] if parts else name if name in LAYERS else "methods"
        assert LAYERS.index(layer) <= LAYERS.index(own), (parts, name)
        if own in ("report", "callbacks", "cli") and parts and layer in CORE:
            assert len(parts) == 1, parts
            assert name in import_module(f"rex_captum.{layer}").__all__


def test_the_search_runs_without_torch():
    modules = [".".join(parts) for parts in FILES.values() if parts[1] == "search"]
    script = f"import sys, {', '.join(modules)}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text("utf-8")) for path in FILES]
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name in names if names.count(name) > 1] == []
