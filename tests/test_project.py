"""What holds for the package as a whole."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = (
    "cli experiments api results auto estimators estimands checks inference training methods "
    "problems simulators data nuisance core process wording errors"
)


def sources():
    return {path: path.read_text(encoding="utf-8") for path in (ROOT / "ivope").rglob("*.py")}


def test_imports_point_down_the_layers():
    order, upward = LAYERS.split(), []
    for path, text in sources().items():
        own = path.relative_to(ROOT / "ivope").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(text)):
            if own.startswith("__") or not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *rest in ((prefix + alias.name).split(".") for alias in node.names):
                if package == "ivope" and rest and order.index(rest[0]) < order.index(own):
                    upward.append((path.name, rest[0]))
    assert upward == []


def test_no_modules_import_each_other():
    """Imports within functions, and those only for types, count too."""
    trees = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            x
        )
        for path, x in sources().items()
    }
    graph = {name: set() for name in trees}
    for name, tree in trees.items():
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)):
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                graph[name].add(inner if inner in trees else node.module)
    assert set(trees) <= set(graphlib.TopologicalSorter(graph).static_order())


def test_no_class_name_is_used_twice():
    names = [x for text in sources().values() for x in re.findall(r"^class ([A-Z]\w*)", text, re.M)]
    assert {name for name in names if names.count(name) > 1} == set()


def test_importing_changes_nothing(tmp_path):
    script = """
import logging, os, warnings
import jax, numpy
def state():
    random = numpy.random.get_state()[1].tolist()
    return dict(os.environ), dict(jax.config.values), random, list(logging.root.handlers)
before = state()
from ivope import *
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env={"HOME": tmp_path})
    assert list(tmp_path.iterdir()) == []


def test_help_and_inspect_need_no_jax():
    script = "import sys, ivope.cli.inspect, ivope.data; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
