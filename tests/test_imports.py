"""Imports go one way between the packages, inside functions and for type checking too."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import streamfuse

ROOT = Path(streamfuse.__file__).parent
# Each package may import those before it. Top-level modules come before all of them.
PACKAGES = [
    *("audio", "datasets", "fusion", "model", "detection", "messaging", "training"),
    *("runtime", "evaluation", "outputs", "api", "cli"),
]
ENTRY_POINTS = {"__init__.py", "__main__.py"}


def list_imported_names(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def find_violations(paths, forbidden_names):
    return [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in paths
        for name in list_imported_names(path)
        if name.startswith("streamfuse.") and name.split(".")[1] in forbidden_names
    ]


def test_every_package_has_its_position_here_and_in_the_architecture():
    page = (ROOT.parent / "docs/architecture.md").read_text("utf-8")
    assert re.findall(r"(?m)^\| `([a-z]+)` \|", page) == PACKAGES
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(PACKAGES)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_no_later_one(package):
    later_packages = PACKAGES[PACKAGES.index(package) + 1 :]
    assert find_violations((ROOT / package).rglob("*.py"), later_packages) == []


def test_top_level_modules_import_no_package():
    paths = [path for path in ROOT.glob("*.py") if path.name not in ENTRY_POINTS]
    assert find_violations(paths, PACKAGES) == []
