"""Errors and coverage where a part of the state is hidden. See docs/benchmarks/confounding.md."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import gymnasium
import numpy as np
import pandas as pd

import ivope
from ivope.simulators.hidden import ward
from ivope.simulators.pomdp import FinitePOMDP

DISCOUNT = 0.9
SHOWN = ["policy", "method", "error", "half_width", "holds", "grade", "warnings", "seconds"]
# Hidden states, actions, levels of the proxy, levels of an exact column, how often the proxy
# tells the state, and how often the state lasts.
KINDS = {
    "plain": (3, 2, 3, 1, 0.8, 0.7),
    "exact column": (2, 2, 2, 3, 0.8, 0.7),
    "fine proxy": (2, 2, 6, 1, 0.7, 0.7),
    "weak proxy": (3, 3, 3, 1, 0.25, 0.6),
    "weak past": (3, 3, 3, 1, 0.7, 0.1),
}


def random_world(kind: str, seed: int, confounded: bool = True) -> FinitePOMDP:
    """A state is a pair of an exact level and a hidden one. The proxy is the last column."""
    (hidden, actions, signs, exact, told, lasts), rng = KINDS[kind], np.random.default_rng(seed)
    states = exact * hidden
    x, h = np.divmod(np.arange(states), hidden)
    moves = (1 - lasts) * rng.dirichlet(np.ones(states), (states, actions))
    moves += (
        lasts * (h[:, None, None] == h) * rng.dirichlet(np.ones(exact), (states, actions))[..., x]
    )
    own = np.arange(signs) % hidden == h[:, None]
    proxy = told * own / own.sum(1, keepdims=True) + (1 - told) / signs
    seen_x, seen_w = np.divmod(np.arange(exact * signs), signs)
    liking = rng.normal(0, 0.4, (exact, actions))[x]
    liking += (
        1.3 * confounded * (np.arange(actions) == (h * (actions - 1) // (hidden - 1))[:, None])
    )
    return FinitePOMDP(
        start=rng.dirichlet(np.full(states, 5)),
        moves=moves,
        rewards=3 - 2 * h[:, None] / (hidden - 1) + rng.normal(0, 0.4, (states, actions)),
        emissions=proxy[:, seen_w] * (x[:, None] == seen_x),
        observations=np.column_stack([seen_x, seen_w])[:, int(exact == 1) :],
        behaviour=np.exp(liking) / np.exp(liking).sum(1, keepdims=True),
    )


def from_table(world: FinitePOMDP, chances: np.ndarray):
    """The policy with these chances of each action for each of a world's observations."""
    return lambda seen: chances[(seen[:, None] == world.observations).all(2).argmax(1)]


def measured(result: ivope.Evaluation, truth: dict, **labels) -> pd.DataFrame:
    rows = result.to_frame().astype({"low": float, "high": float})
    true = rows.policy.map(truth)
    return rows.assign(
        error=(rows.value - true) / true.abs(),
        half_width=(rows.high - rows.low) / 2 / true.abs(),
        holds=true.between(rows.low, rows.high),
        **labels,
    )


def show(rows: pd.DataFrame, by: list[str]) -> None:
    warned = {
        code: rows.warnings.str.contains(code)
        for code in ("weak_proxies", "moment_violation", "hidden_state")
    }
    silent = (rows.error.abs() > 0.05) & ~rows.holds & (rows.warnings == "")
    summary = rows.assign(size=rows.error.abs(), silent=silent, **warned).groupby(by, sort=False)
    counts = {name: (name, "sum") for name in ("holds", *warned, "silent")}
    sizes = {"error": ("size", "median"), "half_width": ("half_width", "median")}
    click.echo(summary.agg(runs=("size", "count"), **sizes, **counts).round(3).to_string())


def finite_runs(kinds, seeds, make, **options) -> pd.DataFrame:
    """A random policy and a deterministic one, in a new world for each seed."""
    rows = []
    for kind in kinds:
        for seed in seeds:
            world = make(kind, seed)
            actions, rng = world.rewards.shape[1], np.random.default_rng(seed + 1)
            drawn = rng.dirichlet(np.ones(actions), len(world.observations))
            tables = {"random": drawn, "fixed": np.eye(actions)[drawn.argmax(1)]}
            policies = {name: from_table(world, table) for name, table in tables.items()}
            truth = {name: world.value(table, DISCOUNT) for name, table in tables.items()}
            named = {key: [world.observations.shape[1] - 1] for key in options}
            result = ivope.evaluate(
                world.logs(3000, 20, seed), policies, discount=DISCOUNT, **named
            )
            rows.append(measured(result, truth, kind=kind, seed=seed))
    return pd.concat(rows)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--first", default=0)
@click.option("--runs", default=20)
def coverage(first: int, runs: int) -> None:
    """`auto` with proxies, on random worlds of each kind."""
    seeds = range(first, first + runs)
    show(finite_runs(KINDS, seeds, random_world, outcome_proxies=True), ["kind"])


@main.command()
@click.option("--first", default=0)
@click.option("--runs", default=10)
def level(first: int, runs: int) -> None:
    """The same on the generated level, which is continuous."""
    rows = []
    for seed in range(first, first + runs):
        world = ivope.generate_episodes("level", seed=seed)
        # These settings shorten only the plain estimate.
        options = world.question | world.remedy | {"settings": {"model": False, "steps": 200}}
        rows.append(measured(ivope.evaluate(world.logs, world.policies, **options), world.truth))
    show(pd.concat(rows), ["policy"])


@main.command()
@click.option("--first", default=0)
@click.option("--runs", default=20)
def warnings(first: int, runs: int) -> None:
    """`auto` without proxies: on those worlds, with a blind logger, and with nothing hidden."""

    def seen(kind: str, seed: int) -> FinitePOMDP:
        world = random_world(kind, seed)
        states = len(world.start)
        return replace(world, emissions=np.eye(states), observations=np.arange(states)[:, None])

    seeds, kinds = range(first, first + runs), ["plain", "exact column"]
    worlds = {"confounded": random_world, "unconfounded": partial(random_world, confounded=False)}
    runs = [
        finite_runs(kinds, seeds, f).assign(state=name)
        for name, f in (worlds | {"whole": seen}).items()
    ]
    show(pd.concat(runs), ["state"])


@main.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--method", "methods", multiple=True, default=["auto"])
@click.option("--proxies/--no-proxies", default=True)
def cases(folders: list[Path], methods: list[str], proxies: bool) -> None:
    """Folders of logs.npz, policies.py and case.json, which names the outcome proxies."""
    for folder in folders:
        case = json.loads((folder / "case.json").read_bytes())
        result = ivope.evaluate(
            folder / "logs.npz",
            {name: f"{folder}/policies.py:{name}" for name in case["true_values"]},
            discount=case["discount"],
            method=methods,
            outcome_proxies=case["outcome_proxies"] if proxies else None,
        )
        click.echo(measured(result, case["true_values"])[SHOWN].round(3).to_string(index=False))


@main.command()
@click.option("--seed", default=0)
def history(seed: int) -> None:
    """CartPole without its velocities, and the generated fatigue, with `history` and without."""

    def blind():
        space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        env = gymnasium.make("CartPole-v1", max_episode_steps=-1)
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[[0, 2]], space)

    def pushing(right, noise):
        return (1 - noise) * np.eye(2)[right.astype(int)] + noise / 2

    def by_angle(noise):
        return lambda seen: pushing(seen[:, 1] > 0, noise)

    def by_turning(noise):
        def policy(seen, state):
            turn = 0 if state is None else seen[:, 1] - state
            return pushing(seen[:, 1] + 20 * turn > 0, noise), seen[:, 1]

        return policy

    loggers = [(by_angle(0.6), 1000), (by_turning(0.6), 400)]
    logs = ivope.Logs.joined(
        [ivope.record(blind, f, episodes=n, time_limit=200, seed=seed) for f, n in loggers]
    )
    policies = {"by_angle": by_angle(0.2), "by_turning": by_turning(0.4)}
    truth = {
        name: ivope.true_value(blind, policy, discount=0.98, episodes=2000)[0]
        for name, policy in policies.items()
    }
    pole = ivope.Episodes(replace(logs, propensities=None), policies, truth, {"discount": 0.98}, {})
    for world in (pole, ivope.generate_episodes("fatigue", seed=seed)):
        for length in (None, "auto"):
            result = ivope.evaluate(world.logs, world.policies, history=length, **world.question)
            rows = measured(
                result, world.truth, history=[e.diagnostics.get("history") for e in result]
            )
            click.echo(rows[["history", *SHOWN]].round(3).to_string(index=False))


@main.command()
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--runs", default=2)
def figure(out: Path, runs: int) -> None:
    """Draws the error against the strength of confounding, on the generated ward."""
    from matplotlib.figure import Figure

    rows, methods = [], ["fqe", "auto", "lstd", "kiv", "dfiv", "agmm"]
    for strength in (0.0, 0.33, 0.67, 1.0):
        world, always = ward(strength), np.tile([0.0, 1.0], (3, 1))
        for seed in range(runs):
            logs, policy = world.logs(4000, 20, seed), {"always": from_table(world, always)}
            options = {"outcome_proxies": [0], "method": methods, "checks": False}
            result = ivope.evaluate(logs, policy, discount=DISCOUNT, **options)
            rows.append(measured(result, {"always": world.value(always, DISCOUNT)}, at=strength))
    errors = 100 * pd.concat(rows).pivot_table("error", "at", "method")[methods]
    click.echo(errors.round(1).to_string())
    drawing = Figure((6, 3.6), layout="constrained")
    axes = drawing.subplots()
    axes.axhline(0, color="0.8")
    errors.plot(ax=axes, marker="o", xlabel="strength of confounding", ylabel="error, %")
    drawing.savefig(out, dpi=110)


if __name__ == "__main__":
    main()
