"""How often each grade keeps its promise, on the random worlds of benchmarks/random_worlds.py."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import jax
import numpy as np
import pandas as pd

import ivope
from benchmarks.random_worlds import Traits, World


def ask(world: World, **options: Any) -> Any:
    """Draws a world's data, and puts its question with the default method."""
    t, rng = world.traits, np.random.default_rng([world.seed, 2])
    seen = world.state_names + ["place"] * bool(t.levels)
    options |= {"weights": "w" if t.weighted else None}
    logged = {"propensity_column": "mu" if t.propensities else "none"}
    if t.command == "evaluate":
        roles = {"observation_columns": seen, "action_columns": "a*", "reward_column": "y"}
        options |= {"discount": t.discount, "horizon": t.horizon}
        return ivope.evaluate(world.episodes(rng), world.policy, **roles, **logged, **options)
    options |= {"outcome": "y", "treatment": "a*", "covariates": seen}
    options |= {"cluster": "cluster" if t.clusters else None}
    categories = ["state"] * bool(t.states)
    if t.command == "bandit":
        options |= {"action_type": "continuous" if world.continuous else None}
        options |= {"categorical": categories, **logged}
        return ivope.evaluate_bandit(world.table(rng), world.policy, **options)
    options |= {
        "covariates": {"categorical": categories + ["a0"] * (not world.continuous)},
        "instruments": {"categorical": categories, "instruments": "z"},
        "proxies": {"categorical": categories, "treatment_proxies": "z", "outcome_proxies": "v"},
    }[t.design]
    return ivope.estimate_effect(world.table(rng), **options)


def measure(seed: int, **options: Any) -> dict[str, Any]:
    """A world's traits, its truth and what ivope gave. A refusal counts as `unsupported`."""
    world, began = World(seed), time.process_time()
    effect = world.traits.command == "effect"
    truth, noise = (world.effect if effect else world.value)(np.random.default_rng([seed, 3]))
    row = {"seed": seed, **asdict(world.traits), "fair": world.traits.fair, "truth": truth}
    try:
        result = ask(world, **options)
    except (ivope.InputError, ivope.FitError) as error:
        return row | {"grade": "unsupported", "holds": False, "far": False, "refusal": str(error)}
    first = result.average_effect if effect else {"estimate": result.value, **vars(result[0])}
    value, (low, high) = first["estimate"], first["interval"]
    # The truth is a mean of draws, so an interval is allowed that mean's own noise.
    margin = np.hypot(high - value if truth > value else value - low, 1.96 * noise)
    holds = bool(abs(value - truth) <= margin)
    return row | {
        "value": value,
        "low": low,
        "high": high,
        "grade": result.grade,
        "holds": holds,
        "far": bool(not holds and abs(value - truth) > 0.1 * abs(truth)),
        "warnings": " ".join(notice.code for notice in result.warnings),
        "seconds": time.process_time() - began,
    }


def summary(rows: pd.DataFrame) -> str:
    """For each command, and for all: the answers of each grade, and how they fared."""
    lines = ["| command | solid | hold | miss by over 10% | rough | hold | unsupported | of fair |"]
    for name, own in (*rows.groupby("command"), ("all", rows)):
        solid, rough = (own[own.grade == grade] for grade in ("solid", "rough"))
        lost = own.grade == "unsupported"
        cells = [name, len(solid), f"{solid.holds.mean():.1%}", solid.far.sum()]
        cells += [len(rough), f"{rough.holds.mean():.1%}", lost.sum()]
        cells += [f"{lost[own.fair].sum()} of {own.fair.sum()}"]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join([lines[0], "|---" * 8 + "|", *lines[1:]])


@click.command(help=__doc__)
@click.option("--first", default=0, help="The first seed.")
@click.option("--worlds", default=600)
@click.option("--command", "commands", multiple=True, default=["evaluate", "bandit", "effect"])
@click.option(
    "--out", required=True, type=click.Path(path_type=Path),
    help="A JSON Lines file with a row for each world. Worlds that it has already are skipped.",
)  # fmt: skip
def main(first: int, worlds: int, commands: list[str], out: Path) -> None:
    done = set(pd.read_json(out, lines=True).seed) if out.exists() else set()
    for seed in range(first, first + worlds):
        # Each world compiles its own programs, and a process can map only so many.
        if seed % 60 == 0:
            jax.clear_caches()
        if seed not in done and Traits.draw(seed).command in commands:
            line = json.dumps(measure(seed))
            with out.open("a", encoding="utf-8") as file:
                print(line, file=file)
    click.echo(summary(pd.read_json(out, lines=True)))


if __name__ == "__main__":
    main()
