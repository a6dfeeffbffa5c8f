"""What can't be combined. It is refused here, before any fit, and listed for the manual."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ivope.errors import InputError
from ivope.methods.parts.settings import nearest
from ivope.methods.registry import BELLMAN_METHODS, TABLE_METHODS


class Rule(NamedTuple):
    """No feature of `first` goes with any of `second`, in some commands."""

    commands: str
    first: tuple[str, ...]
    second: tuple[str, ...]
    reason: str


_CURVED = "kiv dfiv deepiv deepgmm agmm asem kpv pmmr dfpv nmmr cevae kernel neural naive"
_LEARNERS = ("learner=", "propensity_learner=")

RULES = (
    Rule(
        "evaluate",
        ("--by",),
        ("--starts",),
        "Segments are groups of the logs' own starts. Value each set of starts apart.",
    ),
    Rule(
        "evaluate",
        ("--history",),
        ("--outcome-proxies",),
        "The one makes the past a part of the state, and the other makes it the instrument. Give "
        "the proxies if the behaviour policy saw what is hidden, or else the history.",
    ),
    Rule(
        "evaluate",
        ("a policy with memory",),
        ("--outcome-proxies",),
        "The past is then the instrument, which a policy must not read. Use --history or "
        "propensities instead.",
    ),
    Rule(
        "evaluate",
        ("--failure", "--below", "--tail"),
        ("--outcome-proxies",),
        "Proxies identify a mean, and no distribution. For the chance of failure, give a column of "
        "the terminations as the reward.",
    ),
    Rule(
        "bandit",
        ("--propensity-column", "--action-type", "--mask-columns"),
        ("--outcome-proxies",),
        "They are for tables without proxies. If the propensities are the behaviour policy's own, "
        "they suffice: leave out the proxies.",
    ),
    Rule(
        "bandit",
        ("a policy in columns",),
        ("--outcome-proxies",),
        "What a policy reads must then be checked, and columns don't show that. Give it as a "
        "function of --context.",
    ),
    Rule(
        "effect",
        ("--treated",),
        ("--instruments",),
        "Instruments identify the effect on the treated only where it equals everyone's.",
    ),
    Rule(
        "evaluate bandit effect",
        ("--sensitivity",),
        ("--instruments", "--outcome-proxies", "--mediators"),
        "Those designs allow for hidden confounding of any strength, by assumptions of their own.",
    ),
    Rule(
        "effect",
        ("--sensitivity",),
        ("--absorb", "images"),
        "Its bounds need propensities, which those don't give. The method linear always has a "
        "robustness value.",
    ),
    Rule(
        "evaluate",
        ("--sensitivity",),
        ("a requirement beyond the mean",),
        "Only means are bounded. To limit failures, give a column of them as a further reward.",
    ),
    Rule("effect", ("--by",), ("a treatment that is an image",), "It has no average effect."),
    Rule("effect", ("--absorb",), ("the method dr",), "Choose auto or linear."),
    Rule(
        "bandit effect",
        ("--weights", "--absorb", "counts too large to repeat"),
        tuple(f"the method {name}" for name in _CURVED.split()),
        "Their fits count all rows alike. Choose auto, or else 2sls with instruments or proxies, "
        "and linear or dr with covariates alone.",
    ),
    Rule(
        "bandit effect",
        ("--weights", "--absorb", "counts too large to repeat", "learner="),
        ("--mediators", "images"),
        "Only a kernel or a network serves those, and they count all rows alike and fit their own "
        "features.",
    ),
    Rule(
        "bandit effect",
        ("propensity_learner=",),
        ("--instruments", "--outcome-proxies", "--mediators", "--absorb"),
        "Those designs have no propensities to learn.",
    ),
    Rule(
        "evaluate bandit effect",
        _LEARNERS,
        ("methods that fit no nuisance model",),
        "A learner serves auto, dr, ips and snips. Add one of those.",
    ),
)


def refuse_conflicts(command: str, methods: Collection[str], features: Mapping[str, Any]) -> None:
    """Takes the arguments that were given, by keyword, and other features by their words."""
    present = {f"the method {name}" for name in methods}
    if {*methods} <= {*BELLMAN_METHODS}.union(*TABLE_METHODS.values()):
        present.add("methods that fit no nuisance model")
    for name, value in features.items():
        empty = isinstance(value, str | list | tuple) and not value
        if value is not None and value is not False and not empty:
            present |= {name, f"{name}=", f"--{name.replace('_', '-')}"}
    for commands, first, second, reason in RULES:
        a, b = (next(filter(present.__contains__, side), None) for side in (first, second))
        if a and b and command in commands.split():
            raise InputError(f"Can't combine {a} with {b}. {reason}")


def table() -> str:
    """The rules in Markdown."""

    def listed(features: tuple[str, ...]) -> str:
        methods = [x.removeprefix("the method ") for x in features if x.startswith("the method ")]
        named = (f"`{x}`" if " " not in x else x for x in methods or features)
        return "`--method` " * bool(methods) + ", ".join(named)

    rows = [
        [listed(tuple(commands.split())), listed(first), listed(second), reason]
        for commands, first, second, reason in RULES
    ]
    lines = [["In", "None of these", "goes with any of these", "Why, or what to do"], ["---"] * 4]
    return "\n".join(f"| {' | '.join(row)} |" for row in lines + rows)


class UnknownKeyword(InputError, TypeError):
    """Python itself raises `TypeError` for one, which a program may catch."""


def refuse_unknown(
    function: Callable[..., Any], given: Iterable[str], known: Collection[str]
) -> None:
    """Refuses the keywords that are neither a function's own nor among the `known` options."""
    own = [
        p.name for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD
    ]
    for name in (name for name in given if name not in known):
        raise UnknownKeyword(
            f"{function.__name__} has no keyword `{name}`.{nearest(name, [*own, *known])} "
            f"help(ivope.{function.__name__}) lists them."
        )
