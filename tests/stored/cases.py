"""The calls that record.py makes on a release, and that tests/promises repeats on today's code.

Each runs in a copy of the release's `inputs` folder, and uses only the public interface.
"""

import dataclasses
import inspect
import json

import click
import haiku as hk
import jax
import pandas as pd

import ivope
from ivope.cli import main

POLICIES = """import numpy as np


def mixed(states):
    return np.array([[0.2, 0.8], [0.6, 0.4], [0.5, 0.5]])[np.ravel(states).astype(int)]


def first(observations):
    rows = observations["place"] if isinstance(observations, dict) else observations
    return np.zeros(len(rows), int)


def brake(observations):
    return -0.5 * observations[:, 1:]


def halve(context):
    return context[:, 0] / 2


def coin(boards):
    return np.full((len(boards), 3), 1 / 3)
"""
PROXIES = {"treatment_proxies": "z", "outcome_proxies": "w"}
DESIGNS = {
    "instruments": {"instruments": "z,v", "covariates": "region"},
    "proxies": PROXIES,
    "covariates": {"covariates": "z,region"},
    "mediators": {"mediators": "m"},
}
LOGS = {"finite": "mixed", "cart": "brake", "nested": "first"}

# steps.csv has text, gaps, two rewards, propensities and a policy's chances. It is read as episodes
# ("steps"), as a bandit's table ("offers"), and for the effects of its actions ("arms").
STEPS = {"episode_column": "id", "observation_columns": "plan,age", "action_columns": "offer"}
OFFERS = {"outcome": "revenue", "treatment": "offer", "covariates": "plan,usage"}

# Fits that are interrupted, by what they are fitted to and their method.
_SHORT = {"steps": 100, "widths": [4], "batch_size": 16}
INTERRUPTED = {
    "finite-fqe": _SHORT,
    "cart-agmm": _SHORT | {"adversary_widths": [4]},
    "cart-deepiv": _SHORT | {"model_widths": [4], "model_steps": 50, "components": 2},
    "instruments-dfiv": _SHORT | {"instrument_widths": [4], "features": 2},
}
# With these settings, auto is interrupted in each of the networks that it trains on "cart".
AUTO = {"steps": 200, "widths": [4], "batch_size": 16, "model_steps": 200, "model_widths": [4]}

_TABLE = "table.csv --outcome y --treatment x"
_PROXIES = "--treatment-proxies z --outcome-proxies w"
_FINITE = "evaluate finite.npz --discount 0.8 --policy p.py:mixed"
_STEPS = "steps.csv --episode-column id --observation-columns plan,age --action-columns offer"
_OFFERS = "steps.csv --outcome revenue --treatment offer --covariates plan,usage"
_WEIGHTED = "--method auto --method ips --method snips --method dr"
COMMANDS = [
    "inspect cart.npz",
    "collect recipe.toml --out collected.npz",
    "launch experiment.toml --dry-run",
    f"{_FINITE} --policy p.py:first --method auto --method lstd --method kiv",
    f"{_FINITE} --method fqe --set steps=100 --set widths=4 --set batch_size=16",
    "evaluate cart.npz --discount 0.8 --policy p.py:brake --method lstd --no-checks"
    " --set features=polynomial --grid degree=1,2",
    f"effect {_TABLE} --instruments z,v --method auto --method 2sls --method kiv",
    f"effect {_TABLE} {_PROXIES} --method auto --method 2sls --method kpv --method pmmr",
    f"effect {_TABLE} --covariates z --treated 0.5 --method auto --method naive",
    f"effect {_TABLE} --mediators m --method kernel",
    f"bandit {_TABLE} {_PROXIES} --context z --policy p.py:halve --method auto --method 2sls",
    f"inspect {_STEPS} --reward-column revenue",
    f"evaluate {_STEPS} --reward-column revenue,cost --horizon 3 --by shop --policy columns:p_*"
    f" --policy columns:pick {_WEIGHTED}",
    f"{_FINITE} --history 1 --method lstd --no-checks",
    "evaluate ward.npz --discount 0.8 --policy p.py:first --outcome-proxies 0",
    f"bandit {_OFFERS} --policy columns:p_* --policy columns:pick --cluster id {_WEIGHTED}",
    "effect steps.csv --outcome bought --treatment offer --covariates plan,usage --control none"
    " --weights size --method auto --method dr",
    f"effect {_TABLE} --instruments z,v --absorb region --method auto --method 2sls",
]
LAUNCH = "launch experiment.toml --out launch --workers 1"


def network(observations):
    return jax.nn.tanh(hk.Linear(3)(observations))


def fit(data, method, **options):
    """Fits a method to one of `LOGS`, to steps.csv, or to the table under one of `DESIGNS`."""
    if data == "steps":
        options = STEPS | {"reward_column": "revenue", "horizon": 3, "checks": False} | options
        policy = options.pop("policy", "columns:p_*")
        return ivope.evaluate("steps.csv", policy, method=method, **options)
    if data == "offers":
        policies = ["columns:p_*", "columns:pick"]
        return ivope.evaluate_bandit("steps.csv", policies, method=method, **OFFERS | options)
    if data == "arms":
        return ivope.estimate_effect("steps.csv", method=method, **OFFERS | options)
    if data == "ward":
        options = {"discount": 0.8, "outcome_proxies": 0} | options
        return ivope.evaluate("ward.npz", "p.py:first", method=method, **options)
    if data in LOGS:
        options = {"policy": f"p.py:{LOGS[data]}", "checks": False} | options
        return ivope.evaluate(f"{data}.npz", discount=0.8, method=method, **options)
    roles = {"outcome": "y", "treatment": "x", "at": [-1.0, 0.0, 1.0], **DESIGNS[data]}
    return ivope.estimate_effect("table.csv", method=method, **roles | options)


def plain(value):
    """Arrays, and dicts and tuples of them, as JSON holds them."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def read_result(result, data):
    """All that a user can get from a result that was fitted to `data`."""
    if data in LOGS:
        logs = ivope.load_logs(f"{data}.npz")
        states, actions = jax.tree.map(lambda x: x[:6], (logs.observations, logs.actions))
        outputs = [
            each.function
            and [each.function(states, actions), each.function.values(states, f"p.py:{LOGS[data]}")]
            for each in result
        ]
    elif data == "steps":
        rows = pd.read_csv("steps.csv")[:6]
        outputs = [
            each.function and [each.function(rows), each.function(rows, rows.offer, steps_left=1)]
            for each in result
        ]
    elif data == "ward":
        outputs = [each.function and each.function([[0], [1]]) for each in result]
    else:
        rows = pd.read_csv("steps.csv" if data in ("offers", "arms") else "table.csv")[:6]
        outputs = [
            each.function and [each.function.columns, each.function(rows)] for each in result
        ]
    frame = json.loads(result.to_frame().to_json(double_precision=15))
    coverage = {
        name: {key: part[:5] for key, part in picture.items()}
        for name, picture in getattr(result, "coverage", {}).items()
    }
    return plain(
        {"dict": result.to_dict(), "frame": frame, "coverage": coverage, "outputs": outputs}
    )


def fit_keys(fit):
    """The keys of one result's JSON, and those of its settings and diagnostics."""
    inner = (f"{part}.{key}" for part in ("settings", "diagnostics") for key in fit[part])
    return {*fit, *inner}


def auto_answers(result):
    """What auto's networks came to, whatever it then makes of them."""
    return [result.diagnostics[key] for key in ("network_value", "model_value")]


def read_logs(path):
    """The content of written logs."""
    logs = ivope.load_logs(path)
    names = "observations actions rewards next_observations terminals timeouts episode"
    arrays = {name: getattr(logs, name) for name in [*names.split(), "start_observations"]}
    seen = ivope.inspect_logs(path)
    arrays |= {"propensities": logs.propensities, "categories": seen.categories}
    arrays |= {"action_names": seen.actions.get("names"), "missing": seen.missing}
    return plain(arrays | {"discrete": logs.discrete, "counts": logs.counts()})


def tags(node):
    """The type tags in the JSON of a saved result."""
    if isinstance(node, dict):
        return ({node["type"]} if "fields" in node else set()) | tags(list(node.values()))
    return set().union(*map(tags, node)) if isinstance(node, list) else set()


def json_keys(value, prefix=""):
    """The path to every key. Results are told apart by their method."""
    if isinstance(value, dict):
        paths = {f"{prefix}.{key}": item for key, item in value.items()}
        return set(paths).union(*(json_keys(item, path) for path, item in paths.items()))
    if not isinstance(value, list):
        return set()
    items = [(item.get("method", "") if isinstance(item, dict) else "", item) for item in value]
    return set().union(*(json_keys(item, f"{prefix}[{method}]") for method, item in items))


def arguments(function):
    """Each argument's kind, its position if it may be given by one, and any default."""
    found = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        name = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, each.name)
        found[name] = {"kind": each.kind.name.lower()}
        if each.kind <= each.POSITIONAL_OR_KEYWORD:
            found[name]["position"] = position
        if each.default is not each.empty:
            found[name]["default"] = repr(each.default)
    return found


def members(cls):
    """A class's fields and properties, and its methods with their arguments."""
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    found = dict.fromkeys(fields)
    for name in dir(cls):
        if not name.startswith("_") or name in ("__call__", "__getitem__", "__iter__", "__len__"):
            member = getattr(cls, name)
            own = inspect.isfunction(member) or inspect.ismethod(member)
            found[name] = arguments(member) if own else None
    return {name: each for name, each in found.items() if name[0] != "_" or name[1] == "_"}


def flags():
    """Each command's flags, and its arguments by position."""
    context, found = click.Context(main), {}
    commands = {name: main.get_command(context, name) for name in main.list_commands(context)}
    for name, command in ({"": main} | commands).items():
        found[name] = {}
        for position, each in enumerate(command.params):
            info = each.to_info_dict()
            facts = {key: info.get(key) for key in ("required", "multiple", "is_flag", "default")}
            facts["choices"] = list(info["type"].get("choices", []))
            names = each.opts + each.secondary_opts
            for flag in [f"argument {position}"] if isinstance(each, click.Argument) else names:
                found[name][flag] = facts
    return plain(found)


def unexported():
    """Objects that public functions return, and whose classes have no public name."""
    logs = ivope.load_logs("finite.npz")
    return {
        "make_learner": ivope.make_learner(logs, "p.py:mixed", discount=0.8, method="lstd"),
        "bind_policy": ivope.bind_policy("p.py:mixed", logs),
    }
