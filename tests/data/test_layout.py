"""How the modules of the data layer depend on each other."""

import ast
import graphlib
from pathlib import Path

import ivope.data

ROOT = Path(ivope.data.__file__).parents[2]


def test_no_modules_import_each_other():
    imports = {}
    for path in (ROOT / "ivope/data").rglob("[!_]*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        imports[".".join(path.relative_to(ROOT).with_suffix("").parts)] = {
            name
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
            for name in (node.module, f"{node.module}.{alias.name}")
        }
    order = list(graphlib.TopologicalSorter(imports).static_order())  # A cycle raises.
    assert order.index("ivope.data.formats.episodic") < order.index("ivope.data.formats.rlds")
