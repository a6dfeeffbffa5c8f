"""The warning codes that the package can give."""

import ast
import functools
from pathlib import Path

import ivope

_CALLS = ("Notice", "warn", "noting")


@functools.cache
def in_source():
    """Every code written out in a call that makes a warning, by place or as `code=`."""
    found = set()
    for path in Path(ivope.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and _name(node.func) in _CALLS:
                given = node.args[:1] + [each.value for each in node.keywords if each.arg == "code"]
                found.update(*map(_words, given))
    return frozenset(found)


def _name(function):
    return getattr(function, "attr", None) or getattr(function, "id", None)


def _words(node):
    if isinstance(node, ast.IfExp):
        return _words(node.body) | _words(node.orelse)
    is_word = isinstance(node, ast.Constant) and str(node.value).isidentifier()
    return {node.value} if is_word else set()
