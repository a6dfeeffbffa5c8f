"""What a policy or treatment would earn, from logged data alone, and how far to trust it.

The names in `__all__` are the public interface. Each is imported on first use, so that importing
the package is quick.
"""

import importlib
import inspect
from typing import Any

from ivope.wording import for_python

_PUBLIC = {
    "ivope.errors": ("FitError", "InputError", "Notice"),
    "ivope.process": ("cache_compilations",),
    "ivope.data": (
        "Inspection",
        "Logs",
        "bind_policy",
        "haiku_policy",
        "inspect_logs",
        "load_logs",
        "save_logs",
        "transitions",
    ),
    "ivope.data.tables.durations": ("steps_from_durations",),
    "ivope.simulators": (
        "Recorder",
        "from_gymnasium",
        "make_env",
        "record",
        "record_loop",
        "true_value",
        "with_action_noise",
    ),
    "ivope.simulators.tables": ("Generated", "generate_table"),
    "ivope.simulators.customers": ("Customers", "generate_customers"),
    "ivope.simulators.hidden": ("Episodes", "generate_episodes"),
    "ivope.api.evaluate": ("evaluate",),
    "ivope.api.evaluator": ("Evaluator",),
    "ivope.results.estimate": ("Comparison", "Estimate"),
    "ivope.results.evaluation": ("Evaluation",),
    "ivope.api.effect": ("estimate_effect",),
    "ivope.results.effect": ("Curve", "Effect"),
    "ivope.api.bandit": ("evaluate_bandit",),
    "ivope.api.learning": ("make_learner",),
    "ivope.estimands.q_function": ("QFunction",),
    "ivope.results.storage": ("load_result",),
    "ivope.experiments.launching": ("launch", "list_runs"),
    "ivope.experiments.recipes": ("collect",),
    "ivope.experiments.study": ("Study", "load_study"),
    "ivope.results.report": ("write_report",),
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}
_STORED = ("load_result", "load_study")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("ivope")
    if name not in _HOMES:
        raise AttributeError(f"module 'ivope' has no attribute {name!r}")
    found = getattr(importlib.import_module(_HOMES[name]), name)
    # What was stored reads as it was written.
    if inspect.isfunction(found) and name not in _STORED:
        found = for_python(found)
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return __all__
