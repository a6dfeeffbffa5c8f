"""From the ways of naming a policy to a batched function."""

import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from ivope.data.policies import baselines
from ivope.data.policies.haiku import haiku_policy
from ivope.data.policies.memory import Recurrent, SteppedActor
from ivope.data.policies.onnx import load_onnx
from ivope.data.printing import printing_to_stderr
from ivope.errors import InputError


class PolicyFault(Exception):
    """What a policy did wrong, worded to follow its name."""


def load_function(policy: Any) -> Callable[..., Any]:
    """Returns a batched function for any form of policy that `bind_policy` takes."""
    if isinstance(policy, str | Path):
        return _load_named(str(policy))
    if hasattr(policy, "select_action") and hasattr(policy, "observe_first"):
        return SteppedActor(policy)
    if isinstance(policy, tuple) and len(policy) in (2, 3) and hasattr(policy[0], "apply"):
        return haiku_policy(*policy)
    if baselines.is_model(policy):
        return Recurrent.around(baselines.deterministic(policy))
    if not callable(policy) and hasattr(policy, "predict") and hasattr(policy, "fit"):
        return getattr(policy, "predict_proba", policy.predict)  # As scikit-learn's estimators.
    if not callable(policy):
        raise InputError(
            f"The policy is of type {type(policy).__name__}, which can't be called. Give a "
            "function of a batch of observations, an acme.Actor, a pair of a transformed Haiku "
            "function and its parameters, FILE.py:NAME or FILE.onnx."
        )
    return Recurrent.around(policy)


def _load_named(spec: str) -> Callable[..., Any]:
    if model := re.fullmatch(r"(.+\.onnx)(?::(.+))?", spec, re.IGNORECASE):
        return load_onnx(Path(model[1]), model[2])
    if Path(spec).suffix.lower() in (".pkl", ".pickle", ".pt", ".pth", ".zip", ".d3"):
        raise InputError(
            f"{spec} may hold pickled objects, which are refused because loading them can run "
            "code. Load the model in a Python file and give FILE.py:NAME, name a function that "
            "loads it with --loader, or export it to ONNX."
        )
    source, _, name = spec.rpartition(":")
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(
            f"The policy {spec!r} names no function. Write FILE.py:NAME (such as "
            "policy.py:policy), module:NAME or FILE.onnx."
        )
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"The policy file {source} does not exist. Check the path.")
    folder = Path(source).resolve().parent if is_file else Path.cwd()
    siblings: dict[str, ModuleType] = {}
    try:
        with _importing_from(folder, siblings), printing_to_stderr():
            module = _run_file(Path(source)) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Can't import the policy {spec}: {type(error).__name__}: {error}. "
            f"Check that Python can import {source} in this environment."
        ) from error
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        offered = [key for key, item in vars(module).items() if callable(item) and key[0] != "_"]
        raise InputError(
            f"{source} defines no `{name}`. Name one of its functions: {', '.join(offered)}."
        ) from None
    function = load_function(found)

    @functools.wraps(function, updated=())
    def beside_its_siblings(*args: Any, **kwargs: Any) -> Any:
        with _importing_from(folder, siblings):
            return function(*args, **kwargs)

    return beside_its_siblings


def _run_file(path: Path) -> ModuleType:
    name = f"_ivope_policy_{path.stem}"
    module = ModuleType(name)
    module.__file__ = str(path.resolve())
    sys.modules[name] = module  # Dataclasses look their module up here.
    # Not importlib: its bytecode cache misses an edit made within a second of the last.
    exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    return module


@contextmanager
def _importing_from(folder: Path, siblings: dict[str, ModuleType]) -> Iterator[None]:
    """Makes the files in `folder` importable, and keeps them in `siblings` between uses.

    They leave `sys.modules` afterwards because two policies may each have their own `model.py`.
    """
    sys.path.insert(0, str(folder))
    lent = {name: module for name, module in siblings.items() if name not in sys.modules}
    sys.modules.update(lent)
    before = sys.modules.copy()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        # Rollouts call a policy too often to compare all the names. A new one would come last.
        same = len(sys.modules) == len(before) and next(reversed(sys.modules)) in before
        for name in [*lent, *(() if same else sys.modules.keys() - before.keys())]:
            top = name.partition(".")[0]
            local = (folder / f"{top}.py").exists() or (folder / top / "__init__.py").exists()
            if local and (top in lent or top not in before) and name in sys.modules:
                siblings[name] = sys.modules.pop(name)
