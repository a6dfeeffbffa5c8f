"""The runs of [[effect]] and [[bandit]] blocks."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ivope.api.arguments import BANDIT_METHODS, methods_for
from ivope.data.policies.binding import is_columns
from ivope.data.policies.table import TablePolicy
from ivope.data.tables import cells, frames
from ivope.data.tables.points import read_points
from ivope.data.tables.reading import read_tables
from ivope.data.tables.table import Table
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


class _TableSource(NamedTuple):
    """A table that was read once as a check, and how runs get it: a config for each size."""

    name: str
    table: Table
    configs: list[dict[str, Any]]
    inputs: dict[str, Given]
    generated: Generated | None = None


def _given(path: Path, options: dict[str, Any]) -> Given:
    frame = frames.read_frame(path, **options)
    return Given(frame, digest([list(frame.columns), digest(frame.to_csv().encode())]))


def _source(block: schema.OnTable, file: Path, decisions: bool = False) -> _TableSource:
    if (block.generator is None) == (block.table is None):
        raise InputError("Give either `generator`, a table to draw, or `table`, a file of yours.")
    context = {"context": getattr(block, "context", None)}
    if block.generator:
        refuse_keys(block, f"read at truth_column categorical {_ROLES}", "`generator`")
        with under("`generator`"):
            drawn = generate_table(block.generator, _TRIAL_ROWS)
            (table,) = read_tables(drawn.table, {**drawn.roles, **context})
        configs = [{"table": block.generator, "rows": rows} for rows in block.rows]
        return _TableSource(block.generator, table, configs, {}, drawn)
    refuse_keys(block, "rows", "`table`")
    roles = block.model_dump(include={*_ROLES.split(), "propensity_column"}, exclude_none=True)
    how = block.model_dump(include={"categorical", "action_type"}, exclude_none=True)
    with under("`table`"):
        given = _given(path := beside(file, block.table or ""), block.read)
        table, *others = read_tables(given.value, roles | context, decisions=decisions, **how)
        if others:
            raise InputError("`outcome` names several columns. Give a block for each.")
    return _TableSource(path.stem, table, [roles | how], {"table": given})


def _runs(
    block: schema.OnTable,
    file: Path,
    source: _TableSource,
    function: Any,
    extras: list[tuple[dict, ...]],
) -> Iterator[Run]:
    """Multiplies a source by methods, seeds and extras: more config, inputs and labels."""
    known = BANDIT_METHODS if source.table.decisions else methods_for(source.table)
    methods = list(variants(block, known, file))
    for config, seed, extra, variant in itertools.product(
        source.configs, block.seeds, extras, methods
    ):
        labels = {"task": block.name or source.name, "rows": config.get("rows", len(source.table))}
        labels |= {"published": getattr(block, "published", {}).get(variant.method), **extra[2]}
        yield variant.run(function, seed, config | extra[0], source.inputs | extra[1], labels)


def effect_runs(block: schema.EffectBlock, file: Path) -> Iterator[Run]:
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


def bandit_runs(block: schema.BanditBlock, file: Path) -> Iterator[Run]:
    """Every combination of the block's tables, policies, methods, settings and seeds."""
    decisions = not (block.generator or block.treatment_proxies or block.outcome_proxies)
    if not decisions:
        refuse_keys(block, "propensity_column action_type", "proxies or a `generator`")
    source = _source(block, file, decisions)
    if not decisions and source.table.design != "proxies":
        raise InputError("A bandit's `generator` must be one with proxies, such as proxy_demand.")
    if not decisions and any(map(is_columns, block.policies or ())):
        raise InputError("With proxies, `policies` must be functions of the `context`.")
    extras: list[tuple[dict, ...]] = []
    if block.context or decisions:
        config = block.model_dump(include={"context"}, exclude_none=True)
        for k, (name, policy) in enumerate(pack_policies(block, file).items()):
            with under("`policies`"), policy.value.opened() as act:
                TablePolicy.of(act, policy.value.name, source.table)
            labels = {"policy": name, "truth": block.truths and block.truths[k]}
            extras.append((config, {"policy": policy}, labels))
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
        raise InputError("Give `policies` and, with proxies, the `context` that they read.")
    return _runs(block, file, source, work.bandit, extras)
