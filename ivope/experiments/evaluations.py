"""The runs of an [[evaluate]] block."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ivope.api.arguments import METHODS
from ivope.data import bind_policy, load_logs, load_starts
from ivope.data.logs import usable
from ivope.data.logs.logs import Logs
from ivope.data.logs.sums import check_discount
from ivope.errors import InputError
from ivope.experiments import schema, work
from ivope.experiments.bundles import pack
from ivope.experiments.jobs import DaskJob, Given, digest_arrays
from ivope.experiments.recipes import Simulation, read_recipe
from ivope.experiments.toml import beside, refuse_keys, under
from ivope.experiments.variants import Run, variants
from ivope.methods.parts.settings import nearest
from ivope.results.comparisons import unique_names

_ARRAYS = "observations actions rewards next_observations terminals timeouts start_episode"


class _LogSource(NamedTuple):
    """Logs for each seed, and the simulator that gives their truths, if there is one."""

    name: str
    summed: dict[str, Any]  # The `discount`, and the `horizon` if there is one.
    inputs: dict[int, dict[str, DaskJob | Given]]
    simulation: Simulation | None
    metric: str = ""  # Which reward column, if there are several.


def pack_policies(block: schema.EvaluateBlock | schema.BanditBlock, file: Path) -> dict[str, Given]:
    """A block's policies, under short names, with one of `truths` each if any are given."""
    listed = block.policies or []
    if block.truths is not None and len(block.truths) != len(listed):
        raise InputError(f"`truths` has {len(block.truths)} values. Give one for each policy.")
    with under("`policies`"):
        packed = [pack(policy, file, block.files) for policy in listed]
    return dict(zip(unique_names(each.value.name for each in packed), packed, strict=True))


def evaluation_runs(block: schema.EvaluateBlock, file: Path) -> Iterator[Run]:
    """Every combination of the block's logs, policies, methods, settings and seeds."""
    if (block.dataset is None) == (block.logs is None):
        raise InputError("Give either `dataset`, a recipe, or `logs`, a file of your own.")
    checked = block.checks if isinstance(block.checks, list) else block.methods * block.checks
    for name in set(checked) - set(METHODS):
        raise InputError(f"`checks` has the unknown method {name!r}.{nearest(name, METHODS)}")
    methods, policies = list(variants(block, METHODS, file)), pack_policies(block, file)
    sources = _simulated(block, file, policies) if block.dataset else _own(block, file, policies)
    for source, seed in itertools.product(list(sources), block.seeds):
        task = source.simulation.task if source.simulation else None
        title = (block.name or source.name) + (f", {source.metric}" if source.metric else "")
        for k, (name, policy) in enumerate(policies.items()):
            labels: dict[str, Any] = {"task": title, "policy": name}
            labels |= {"noise": task.noise, "value_range": task.value_range} if task else {}
            labels |= {"truth": block.truths[k]} if block.truths else {}
            truth = None
            if source.simulation and not block.truths:
                truth = source.simulation.truth(policy, source.summed, block.truth_episodes)
            for variant in methods:
                checks = variant.method == "auto" or variant.method in checked
                config: dict[str, Any] = {**source.summed, "checks": checks}
                config |= {"effort": block.effort} if checks else {}
                inputs = source.inputs[seed] | {"policy": policy}
                yield variant.run(work.evaluate, seed, config, inputs, labels)._replace(truth=truth)


def _simulated(
    block: schema.EvaluateBlock, file: Path, policies: dict[str, Given]
) -> Iterator[_LogSource]:
    refuse_keys(block, "read starts task", "`dataset`")
    with under("`dataset`"):
        path = beside(file, block.dataset or "")
        recipe, simulation, behaviour = read_recipe(path)
    with under("`policies`"):
        for policy in policies.values():
            simulation.tried(policy)
    summed = _summed(block, simulation)
    for noisy in [simulation.with_noise(noise) for noise in block.noise or []] or [simulation]:
        episodes = block.episodes or recipe.episodes
        logs = {seed: noisy.logs(behaviour, episodes, recipe.seed + seed) for seed in block.seeds}
        yield _LogSource(path.stem, summed, {s: {"logs": job} for s, job in logs.items()}, noisy)


def _own(
    block: schema.EvaluateBlock, file: Path, policies: dict[str, Given]
) -> Iterator[_LogSource]:
    """Also adds what they hold to the descriptions of the `policies` that are columns."""
    refuse_keys(block, "noise episodes", "`logs`")
    with under("`task`"):
        simulation = Simulation.read(beside(file, block.task)) if block.task else None
    summed = _summed(block, simulation)
    with under("`logs`"):
        logs = load_logs(path := beside(file, block.logs or ""), **block.read)
        if "horizon" not in summed:
            check_discount(summed["discount"], usable.for_horizon(logs, None))
    if logs.metrics:
        refuse_keys(block, "task truths", "several reward columns, since a truth is of one")
    inputs: dict[str, DaskJob | Given] = {}
    if block.starts:
        refuse_keys(block, "task", "`starts`, since its rollouts begin elsewhere")
        with under("`starts`"):
            starts = load_starts(beside(file, block.starts), logs, **block.read)
        inputs["starts"] = Given(starts, digest_arrays(starts))
    in_columns = False
    for name, policy in policies.items():
        with under("`policies`"), policy.value.opened() as act:
            if logged := bind_policy(act, logs, policy.value.name).logged:
                if simulation and not block.truths:
                    simulation.tried(policy)
                # The logs' hash leaves out these columns.
                read = {"states": logged.states, "outputs": logged.outputs}
                read |= {} if logged.bounds is None else {"bounds": logged.bounds}
                about = policy.description | {"columns": digest_arrays(read)}
                policies[name], in_columns = Given(policy.value, about), True
    logs = replace(logs, tables=logs.tables if in_columns else (), start_cells=None)
    for metric in logs.metrics or [""]:
        given = inputs | {"logs": _given(_only(logs, metric) if metric else logs, summed)}
        yield _LogSource(path.stem, summed, dict.fromkeys(block.seeds, given), simulation, metric)


def _only(logs: Logs, metric: str) -> Logs:
    logs = logs.of_metric(metric)
    last_steps = logs.last_steps and {k: v for k, v in logs.last_steps.items() if k != "metrics"}
    return replace(logs, metrics=None, last_steps=last_steps)


def _given(logs: Logs, summed: dict[str, Any]) -> Given:
    arrays = {name: getattr(logs, name) for name in _ARRAYS.split()}
    optional = {name: getattr(logs, name) for name in ("propensities", "weights", "copies")}
    arrays |= {name: values for name, values in optional.items() if values is not None}
    arrays |= {"last_steps": logs.last_steps} if logs.last_steps and "horizon" in summed else {}
    if lost := logs.lost_steps:
        arrays["lost_steps"] = {name: lost.columns[name] for name in _ARRAYS.split()[:3]}
    if logs.schema and (logs.schema.coded or logs.schema.actions):
        arrays["schema"] = np.frombuffer(repr(logs.schema).encode(), np.uint8)
    return Given(logs, digest_arrays(arrays))


def _summed(block: schema.EvaluateBlock, simulation: Simulation | None) -> dict[str, Any]:
    """The block's discount and horizon, each by default the task's."""
    names = {"discount", "horizon"}
    given = simulation.task.model_dump(include=names, exclude_none=True) if simulation else {}
    given |= block.model_dump(include=names, exclude_none=True)
    if not given:
        raise InputError("`logs` needs a `discount` or a `horizon`. Add one.")
    return {"discount": 1.0} | given
