"""Rules for the package as a whole, read from its source."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import graphmetrics

PACKAGE = Path(graphmetrics.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imported(tree):
    """Wherever the import stands: in a function, or under TYPE_CHECKING. Ruff bans relative imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in TREES else node.module


def test_no_class_name_means_two_things():
    homes = defaultdict(list)
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_no_files_import_each_other_in_a_circle():
    TopologicalSorter({module: TREES.keys() & imported(tree) for module, tree in TREES.items()}).prepare()
