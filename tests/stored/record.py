"""Records a release's public interface and what it stores, for tests/promises to hold it to.

With the release installed, run `python -m tests.stored.record NAME` from the repository's root,
and commit the new folder tests/stored/NAME. Never record a release again, nor edit its folder.

Only `listed_internally` reads private names, so only it must follow them when they change.
"""

import contextlib
import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import shutil
import sys
import tempfile
import types
import typing
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import ivope
from ivope.cli import main
from tests.stored import cases
from tests.worlds import Cart, Finite

EXPERIMENT = """title = "Stored"
truth_episodes = 20

[[evaluate]]
dataset = "recipe.toml"
policies = ["p.py:coin"]
methods = ["lstd"]
checks = false

[[effect]]
generator = "ticket"
rows = 200
methods = ["2sls"]

[[bandit]]
generator = "proxy_demand"
rows = 200
methods = ["2sls"]
policies = ["cost"]

[[evaluate]]
name = "diverging"
logs = "finite.npz"
discount = 0.8
policies = ["p.py:mixed"]
methods = ["agmm"]
checks = false
settings = { learning_rate = 1e25, steps = 50, widths = [4], adversary_widths = [4] }
"""
TINY = {
    **dict.fromkeys(("widths", "model_widths", "adversary_widths", "instrument_widths"), (4,)),
    **dict.fromkeys(("steps", "model_steps"), 50),
    **{"batch_size": 16, "size": 8, "atoms": 8, "instrument_features": 4},
}


def listed_internally():
    """What a release has, but no public function lists."""
    modules = pkgutil.walk_packages(ivope.__path__, "ivope.")
    modules = [importlib.import_module(m.name) for m in modules if m.name != "ivope.__main__"]
    own = types.SimpleNamespace(**{k: v for module in modules for k, v in vars(module).items()})
    schema = importlib.import_module("ivope.experiments.schema")

    def values(config):
        """Each setting's default, or all its choices."""
        hints = typing.get_type_hints(config)
        return {
            f.name: typing.get_args(hints[f.name])
            if typing.get_origin(hints[f.name]) is typing.Literal
            else [f.default]
            for f in dataclasses.fields(config)
        }

    methods = {"cart": own.METHODS} | {
        d: {"auto": own.TableAuto} | m for d, m in own.TABLE_METHODS.items()
    }
    tables = ("Task", "Recipe", "Experiment", "Evaluate", "Effect", "Bandit", "Slurm")
    tables = {name: vars(schema).get(f"{name}Block") or getattr(schema, name) for name in tables}
    source = "".join(path.read_text() for path in Path(ivope.__file__).parent.rglob("*.py"))
    return {
        "settings": {d: {n: values(c) for n, c in each.items()} for d, each in methods.items()},
        "launch_keys": {name.lower(): list(keys.model_fields) for name, keys in tables.items()},
        "log_options": [*own.COMMON_OPTIONS, *own.OPTIONS.values(), *own.CSV_OPTIONS],
        "generators": list(own.GENERATORS),
        "warnings": sorted(set(re.findall(r'(?:Notice|warn|noting)\(\s*"(\w+)"', source))),
        "tags": sorted(own.STORED_TYPES),
    }


def write_inputs():
    rng = np.random.default_rng(0)
    finite = Finite(states=3, actions=2).logs(30, 5)
    ivope.save_logs(finite, "finite.npz")
    ivope.save_logs(Cart().logs(30, 5), "cart.npz")
    pictures = rng.integers(256, size=(3, 12, 12), dtype=np.uint8)
    nested = {
        key: {"image": pictures[finite[key]], "place": finite[key][:, None] / 2}
        for key in ("observations", "next_observations")
    }
    ivope.save_logs(finite | nested, "nested.npz")
    hidden, z, v, *noise = rng.standard_normal((7, 80))
    x = z + v + hidden + noise[0] / 2
    table = {"x": x, "z": z + hidden, "v": v, "w": hidden + noise[1] / 2, "m": x + noise[2]}
    table |= {"y": np.sin(x) + hidden + noise[3] / 2, "region": rng.choice(["north", "süd"], 80)}
    pd.DataFrame(table).round(3).to_csv("table.csv", index=False)
    Path("p.py").write_text(cases.POLICIES)
    Path("task.toml").write_text('simulator = "bsuite:catch"\ndiscount = 0.9\n')
    Path("recipe.toml").write_text('task = "task.toml"\npolicy = "p.py:coin"\nepisodes = 40\n')
    Path("experiment.toml").write_text(EXPERIMENT)


def results(settings):
    """Gives a name, the data and a result, until every kind of fitted function has occurred."""

    def tiny(design, methods):
        own = settings[design]
        return {f"{m}.{key}": TINY[key] for m in methods for key in own[m] if key in TINY}

    for data, methods in settings.items():
        given = tiny(data, methods)
        given |= {"naive.model": "neural"} if "naive" in methods and data != "mediators" else {}
        yield data, data, cases.fit(data, list(methods), settings=given)
    policies = {"mixed": "p.py:mixed", "first": "p.py:first"}
    methods, given = ["auto", "lstd", "agmm"], tiny("cart", ["agmm"]) | {"agmm.learning_rate": 1e25}
    yield "finite", "finite", cases.fit("finite", methods, policy=policies, settings=given)
    given = {"features": "polynomial"}
    yield "polynomial", "cart", cases.fit("cart", "lstd", settings=given, grid={"degree": [1, 2]})
    given = tiny("cart", ["fqe"])
    yield "nested", "nested", cases.fit("nested", "fqe", settings=given)
    yield (
        "network",
        "finite",
        cases.fit("finite", "fqe", settings=given | {"network": cases.network}),
    )
    options = {"outcome": "y", "treatment": "x", "context": "z", **cases.PROXIES}
    options |= {"method": ["2sls", "kpv"], "settings": {"size": 8}}
    yield "bandit", "proxies", ivope.evaluate_bandit("table.csv", "p.py:halve", **options)


def interrupted(name, folder):
    """Leaves a checkpoint past halfway, and gives what the fit comes to when it is resumed."""
    (data, method), shares = name.split("-"), []

    def interrupt(label, share):
        shares.append(share)
        if label == method and share > 0.5:
            raise KeyboardInterrupt

    options = {"settings": cases.INTERRUPTED[name]}
    with contextlib.suppress(KeyboardInterrupt):
        cases.fit(data, method, checkpoints=folder, progress=interrupt, **options)
    assert 0.5 < shares[-1] < 1
    unbroken = cases.fit(data, method, **options)[0].to_dict()
    return {"share": shares[-1], "answer": unbroken["value" if data in cases.LOGS else "effect"]}


def json_keys(command):
    printed = CliRunner().invoke(main, [*command.split(), "--json"], catch_exceptions=False)
    assert printed.exit_code == 0, printed.output
    return sorted(cases.json_keys(json.loads(printed.stdout)))


def interface():
    public = {name: getattr(ivope, name) for name in ivope.__all__}
    classes = {name: each for name, each in public.items() if inspect.isclass(each)}
    errors = {name: cls for name, cls in classes.items() if issubclass(cls, Exception)}
    members = {name: cases.members(cls) for name, cls in classes.items() if name not in errors}
    returned = {name: cases.members(type(each)) for name, each in cases.unexported().items()}
    # No program can use these, since they take or hold objects of private classes.
    del (
        members["QFunction"]["of"],
        returned["make_learner"]["fit"],
        returned["make_learner"]["blank"],
    )
    return listed_internally() | {
        "version": ivope.__version__,
        "calls": {n: cases.arguments(each) for n, each in public.items() if n not in errors},
        "errors": {name: cls.__base__.__name__ for name, cls in errors.items()},
        "members": members,
        "returned": returned,
        "flags": cases.flags(),
        "json_keys": {command: json_keys(command) for command in cases.COMMANDS},
    }


def write_json(path, sections):
    """Writes a line for each entry of each section."""

    def lines(section):
        if not isinstance(section, dict):
            return json.dumps(section)
        entries = (f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in section.items())
        return "{\n" + ",\n".join(entries) + "\n }"

    body = ",\n".join(f' "{name}": {lines(section)}' for name, section in sections.items())
    path.write_text(f"{{\n{body}\n}}\n")


def record(out):
    write_inputs()
    shutil.copytree(".", out / "inputs")
    listed = interface()
    expected = {"results": {}, "logs": {}}
    for name, data, result in results(listed["settings"]):
        result.save(out / "results" / name)
        expected["results"][name] = {"data": data, "read": cases.read_result(result, data)}
    expected["checkpoints"] = {
        name: interrupted(name, out / "checkpoints" / name) for name in cases.INTERRUPTED
    }
    for data in cases.LOGS:
        logs = ivope.load_logs(f"{data}.npz")
        logs = logs.only(np.arange(logs.num_episodes) < (1 if data == "nested" else 3))
        for name in (f"{data}.npz", f"{data}.parquet", f"{data}.rlds"):
            ivope.save_logs(logs, out / "logs" / name)
            expected["logs"][name] = cases.read_logs(out / "logs" / name)
    ivope.launch("experiment.toml", "launch", workers=1)
    expected["launch"] = ivope.load_study("launch").to_dict()
    shutil.copytree("launch", out / "launch", ignore=shutil.ignore_patterns("report.html"))
    listed["json_keys"][cases.LAUNCH] = json_keys(cases.LAUNCH)
    write_json(out / "interface.json", listed)
    write_json(out / "expected.json", expected)


if __name__ == "__main__":
    folder = Path(__file__).resolve().parent / sys.argv[1]
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record(folder)
