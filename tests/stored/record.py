"""Records a release's public interface and what it stores, for tests/promises to hold it to.

With the release installed, run `python -m tests.stored.record NAME` from the repository's root,
commit the new folder tests/stored/NAME, and add NAME to `RELEASES` in tests/promises/releases.py.
Never record a release again, nor edit its folder. Add to the inputs and the cases, but change none.

Only `listed_internally` reads private names, so only it must follow them when they change.
"""

import contextlib
import importlib
import inspect
import json
import pkgutil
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
from tests.codes import in_source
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

[[evaluate]]
logs = "steps.csv"
horizon = 3
policies = ["columns:p_*"]
methods = ["dr"]
checks = false

[evaluate.read]
episode_column = "id"
observation_columns = "plan,age"
action_columns = "offer"
reward_column = "revenue,cost"

[[bandit]]
name = "offers"
table = "steps.csv"
outcome = "revenue"
treatment = "offer"
policies = ["columns:pick"]
methods = ["snips"]

[[effect]]
name = "panel"
table = "steps.csv"
outcome = "revenue"
treatment = "usage"
weights = "size"
absorb = "id"
methods = ["linear"]
"""
TINY = {
    **dict.fromkeys(("widths", "model_widths", "adversary_widths", "instrument_widths"), (4,)),
    **dict.fromkeys(("steps", "model_steps"), 50),
    **{"batch_size": 16, "size": 8, "atoms": 8, "instrument_features": 4},
}
SAVED = {
    "cart": ["auto", "mwl", "dfqe"],
    "instruments": ["auto", "dfiv"],
    "proxies": ["kpv"],
    "mediators": ["kernel"],
}


def listed_internally():
    """What a release has, but no public function lists."""
    modules = pkgutil.walk_packages(ivope.__path__, "ivope.")
    modules = [importlib.import_module(m.name) for m in modules if m.name != "ivope.__main__"]
    own = types.SimpleNamespace(**{k: v for module in modules for k, v in vars(module).items()})
    schema = importlib.import_module("ivope.experiments.schema")

    def values(config):
        """Each setting's default, or all its choices."""
        kinds = {name: field.annotation for name, field in type(config).model_fields.items()}
        return {
            name: typing.get_args(kinds[name])
            if typing.get_origin(kinds[name]) is typing.Literal
            else [default]
            for name, default in config.settings().items()
        }

    methods = {d: {"auto": own.TableAuto()} | m for d, m in own.TABLE_METHODS.items()}
    methods["cart"] = {n: c for n, c in own.METHODS.items() if n not in own.WEIGHTED}
    methods |= {"steps": own.WEIGHTED, "offers": own.BANDIT_METHODS}
    methods["arms"] = {"dr": own.BackDoorDR(), "linear": methods["covariates"]["linear"]}
    tables = ("Task", "Recipe", "Experiment", "Evaluate", "Effect", "Bandit", "Slurm")
    tables = {name: vars(schema).get(f"{name}Block") or getattr(schema, name) for name in tables}
    options = [*own.COMMON_OPTIONS, *own.OPTIONS.values(), *own.CSV_OPTIONS]
    return {
        "settings": {d: {n: values(c) for n, c in each.items()} for d, each in methods.items()},
        "launch_keys": {name.lower(): list(keys.model_fields) for name, keys in tables.items()},
        "log_options": [*options, "categorical", "treatment_proxies"],
        "worlds": list(importlib.import_module("ivope.simulators.hidden")._WORLDS),
        "generators": list(own.GENERATORS),
        "warnings": sorted(in_source()),
        "tags": sorted(own.STORED_TYPES),
    }


def step_table():
    """Forty customers over three steps, with a logger that leans on their plan."""
    rng, rows = np.random.default_rng(1), np.arange(120)
    pro, usage = rng.random(120) < 0.5, rng.standard_normal(120)
    chance = np.where(pro, 0.6, 0.4)
    gift = rng.random(120) < chance
    revenue = 2 + pro + gift * (1 + usage) + rng.standard_normal(120) / 2
    table = {"id": [f"C{k}" for k in rows // 3], "step": rows % 3}
    table |= {"plan": np.where(pro, "pro", "básico"), "age": np.where(rows // 3 % 4, 30, np.nan)}
    table |= {"usage": usage, "shop": np.where(rows // 3 % 2, "web", "store"), "size": 1 + rows % 4}
    table |= {"offer": np.where(gift, "gift", "none"), "pick": np.where(pro, "gift", "none")}
    table |= {"propensity": np.where(gift, chance, 1 - chance), "p_gift": 0.7, "p_none": 0.3}
    table |= {"revenue": revenue, "cost": gift + rng.random(120), "bought": 1 * (revenue > 3)}
    return pd.DataFrame(table).round(2)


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
    step_table().to_csv("steps.csv", index=False)
    ivope.save_logs(ivope.generate_episodes("ward", episodes=60, steps=5).logs, "ward.npz")
    Path("p.py").write_text(cases.POLICIES)
    Path("task.toml").write_text('simulator = "bsuite:catch"\ndiscount = 0.9\n')
    Path("recipe.toml").write_text('task = "task.toml"\npolicy = "p.py:coin"\nepisodes = 40\n')
    Path("experiment.toml").write_text(EXPERIMENT)


def tiny(known, methods):
    return {f"{m}.{key}": TINY[key] for m in methods for key in known[m] if key in TINY}


def tiny_fit(settings, data, methods):
    return cases.fit(data, list(methods), settings=tiny(settings[data], methods))


def fit_keys(settings):
    """The keys, settings and diagnostics that each method gives."""
    fits = {data: tiny_fit(settings, data, settings[data]) for data in ("cart", *cases.DESIGNS)}
    return {
        data: {each.method: sorted(cases.fit_keys(each.to_dict())) for each in result}
        for data, result in fits.items()
    }


def results(settings):
    """Gives a name, the data and a result, until every kind of fitted function has occurred."""
    for data, methods in SAVED.items():
        yield data, data, tiny_fit(settings, data, methods)
    policies = {"mixed": "p.py:mixed", "first": "p.py:first"}
    given = tiny(settings["cart"], ["agmm"]) | {"agmm.learning_rate": 1e25}
    yield "finite", "finite", cases.fit("finite", ["auto", "agmm"], policy=policies, settings=given)
    given = {"features": "polynomial"}
    yield "polynomial", "cart", cases.fit("cart", "lstd", settings=given, grid={"degree": [1, 2]})
    given = tiny(settings["cart"], ["fqe"])
    yield "nested", "nested", cases.fit("nested", "fqe", settings=given)
    given |= {"network": cases.network}
    yield "network", "finite", cases.fit("finite", "fqe", settings=given)
    options = {"outcome": "y", "treatment": "x", "context": "z", **cases.PROXIES}
    options |= {"method": "2sls"}
    yield "bandit", "proxies", ivope.evaluate_bandit("table.csv", "p.py:halve", **options)
    options = {"policy": ["columns:p_*", "columns:pick"], "reward_column": "revenue,cost"}
    yield "segments", "steps", cases.fit("steps", "auto", by="shop", **options)
    yield "steps", "steps", cases.fit("steps", [*settings["steps"]])
    given = {"size": 8}
    yield "horizon", "cart", cases.fit("cart", "lstd", horizon=3, settings=given)
    yield "history", "finite", cases.fit("finite", "auto", history=1)
    yield "ward", "ward", cases.fit("ward", "auto")
    yield "offers", "offers", cases.fit("offers", ["auto", "ips"], cluster="id")
    options = {"outcome": "bought", "control": "none", "weights": "size"}
    yield "arms", "arms", cases.fit("arms", ["auto", *settings["arms"]], **options)
    options = {"treatment": "usage", "covariates": "offer", "absorb": "id", "cluster": "id"}
    yield "panel", "arms", cases.fit("arms", "linear", at=[0.0, 1.0], **options)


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


def interrupted_auto(folder):
    """Leaves an early checkpoint of each of auto's networks, so that one call resumes all."""
    shares, options = {}, {"settings": cases.AUTO, "checkpoints": "auto"}

    def interrupt(label, share):
        if 0.2 < share < 1 and label not in shares:
            shares[label] = share
            raise KeyboardInterrupt

    folder.mkdir()
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            answers = cases.auto_answers(cases.fit("cart", "auto", progress=interrupt, **options))
            return {"shares": list(shares.values()), "answers": answers}
        for path in Path("auto").glob("*.safetensors"):
            if not (folder / path.name).exists():
                shutil.copy(path, folder)


def finished(folder):
    """Leaves the policies that a call has valued, and gives their values."""
    return [each.value for each in cases.fit("steps", ["auto", "dr"], checkpoints=folder)]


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
    listed["fit_keys"] = fit_keys(listed["settings"])
    expected = {"results": {}, "logs": {}}
    for name, data, result in results(listed["settings"]):
        result.save(out / "results" / name)
        expected["results"][name] = {"data": data, "read": cases.read_result(result, data)}
    expected["checkpoints"] = {
        name: interrupted(name, out / "checkpoints" / name) for name in cases.INTERRUPTED
    }
    expected["auto_checkpoints"] = {"cart-auto": interrupted_auto(out / "checkpoints/cart-auto")}
    expected["finished"] = {"steps": finished(out / "checkpoints/steps")}
    written = {data: ivope.load_logs(f"{data}.npz") for data in ("finite", "cart")}
    written["steps"] = ivope.load_logs("steps.csv", reward_column="revenue", **cases.STEPS)
    for data, logs in written.items():
        logs = logs.only(np.arange(logs.num_episodes) < 3)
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
