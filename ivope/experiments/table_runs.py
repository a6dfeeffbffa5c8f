"""The runs of [[effect]] and [[bandit]] blocks."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ivope.api.arguments import BANDIT_METHODS, methods_for
from ivope.data.policies.policy import is_columns
from ivope.data.policies.table import TablePolicy
from ivope.data.tables import cells, frames
from ivope.data.tables.points import read_points
from ivope.data.tables.table import Table, read_tables
from ivope.errors import InputError
from ivope.experiments import schema, work
from ivope.experiments.evaluations import pack_policies
from ivope.experiments.jobs import Given, digest
from ivope.experiments.toml import beside, refuse_keys, under
from ivope.experiments.variants import Run, variants
from ivope.methods.parts.settings import nearest
from ivope.simulators.tables import Generated, generate_table

_ROLES = (
    "outcome treatment covariates instruments treatment_proxies outcome_proxies mediators cluster "
    "weights absorb"
)
_TRIAL_ROWS = 50


class _Source(NamedTuple):
    """A table that was read once as a check, and how runs get it: a config for each size."""

    name: str
    table: Table
    configs: list[dict[str, Any]]
    inputs: dict[str, Given]
    generated: Generated | None = None


def _given(path: Path, options: dict[str, Any]) -> Given:
    frame = frames.read_frame(path, **options)
    return Given(frame, digest([list(frame.columns), digest(frame.to_csv().encode())]))


def _read(block: schema.OnTable, frame: Any, roles: Mapping[str, Any], **kind: Any) -> Table:
    specs = {**roles, "context": getattr(block, "context", None)}
    table, *others = read_tables(frame, specs, block.categorical, **kind)
    if others:
        raise InputError("`outcome` names several columns. Give a block for each.")
    return table


def _source(block: schema.OnTable, file: Path) -> _Source:
    if (block.generator is None) == (block.table is None):
        raise InputError("Give either `generator`, a table to draw, or `table`, a file of yours.")
    if block.generator:
        refuse_keys(block, f"read at truth_column categorical {_ROLES}", "`generator`")
        with under("`generator`"):
            drawn = generate_table(block.generator, _TRIAL_ROWS)
        configs = [{"table": block.generator, "rows": rows} for rows in block.rows]
        return _Source(block.generator, _read(block, drawn.table, drawn.roles), configs, {}, drawn)
    refuse_keys(block, "rows", "`table`")
    roles = block.model_dump(include=set(_ROLES.split()), exclude_none=True)
    with under("`table`"):
        given = _given(path := beside(file, block.table or ""), block.read)
        table = _read(block, given.value, roles)
    config = roles | block.model_dump(include={"categorical"}, exclude_none=True)
    return _Source(path.stem, table, [config], {"table": given})


def _runs(
    block: schema.OnTable,
    file: Path,
    source: _Source,
    function: Any,
    extras: list[tuple[dict, ...]],
) -> Iterator[Run]:
    """Multiplies a source by methods, seeds and extras: more config, inputs and labels."""
    methods = list(variants(block, methods_for(source.table), file))
    for config, seed, extra, variant in itertools.product(
        source.configs, block.seeds, extras, methods
    ):
        labels = {"task": block.name or source.name, "rows": config.get("rows", len(source.table))}
        labels |= {"published": getattr(block, "published", {}).get(variant.method), **extra[2]}
        yield variant.run(function, seed, config | extra[0], source.inputs | extra[1], labels)


def effect_runs(block: schema.Effect, file: Path) -> Iterator[Run]:
    """Every combination of the block's tables, methods, settings and seeds."""
    source, inputs, config = _source(block, file), {}, {}
    size = len(source.generated.truth) if source.generated else 0
    if block.at:
        with under("`at`"):
            given = _given(beside(file, block.at), block.read)
            frame: pd.DataFrame = given.value
            if block.truth_column:
                names = cells.resolve_columns(frame, [block.truth_column], "truth_column")
                config["truth"] = cells.numeric_columns(frame, names)[:, 0].tolist()
                frame, size = frame.drop(columns=names), len(frame)
            read_points(frame, source.table)
        inputs["at"] = Given(frame, given.description)
    else:
        refuse_keys(block, "truth_column", "a block without `at`")
    if max(block.points or [-1]) >= size:
        raise InputError(f"`points` counts from 0, among {size} points with a truth. Lower it.")
    return _runs(block, file, source, work.effect, [(config, inputs, {"points": block.points})])


def bandit_runs(block: schema.Bandit, file: Path) -> Iterator[Run]:
    """Every combination of the block's tables, policies, methods, settings and seeds."""
    if block.table and not (block.generator or block.treatment_proxies or block.outcome_proxies):
        return _weighted_runs(block, file)
    source = _source(block, file)
    refuse_keys(block, "propensity_column action_type", "proxies or a `generator`")
    if source.table.design != "proxies":
        raise InputError("A bandit's `generator` must be one with proxies, such as proxy_demand.")
    if any(map(is_columns, block.policies or ())):
        raise InputError("With proxies, `policies` must be functions of the `context`.")
    extras: list[tuple[dict, ...]] = []
    if block.context:
        for k, (name, policy) in enumerate(pack_policies(block, file).items()):
            labels = {"policy": name, "truth": block.truths and block.truths[k]}
            extras.append(({"context": block.context}, {"policy": policy}, labels))
    elif source.generated:
        refuse_keys(block, "truths", "a generator's own policies")
        known = source.generated.policies
        for name in block.policies or known:
            if name not in known:
                raise InputError(
                    f"`policies` has {name!r}.{nearest(name, known)} The generator has "
                    f"{', '.join(known) or 'none'}. For policies of your own, add `context`."
                )
            extras.append(({"policy": name}, {}, {"policy": name}))
    if not extras:
        raise InputError("Give `policies`, and the `context` that they read.")
    return _runs(block, file, source, work.bandit, extras)


def _weighted_runs(block: schema.Bandit, file: Path) -> Iterator[Run]:
    """The runs on a table without proxies."""
    refuse_keys(block, "rows", "`table`")
    names = {*_ROLES.split(), "context", "propensity_column"}
    roles = block.model_dump(include=names, exclude_none=True)
    config = roles | block.model_dump(include={"categorical", "action_type"}, exclude_none=True)
    with under("`table`"):
        given = _given(path := beside(file, block.table or ""), block.read)
        data = _read(block, given.value, roles, decisions=True, action_type=block.action_type)
    if not (policies := pack_policies(block, file)):
        raise InputError("The key `policies` is missing. Add it.")
    for policy in policies.values():
        with under("`policies`"), policy.value.opened() as act:
            TablePolicy.of(act, policy.value.name, data)
    methods = list(variants(block, BANDIT_METHODS, file))
    for seed, (k, name), variant in itertools.product(block.seeds, enumerate(policies), methods):
        labels = {"task": block.name or path.stem, "rows": len(data), "policy": name}
        labels |= {"truth": block.truths and block.truths[k]}
        inputs = {"table": given, "policy": policies[name]}
        yield variant.run(work.bandit, seed, config, inputs, labels)
