"""What was understood of some logs."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from ivope.data import trees
from ivope.data.logs.loading import load_logs
from ivope.errors import Notice

_LISTED = 12


@dataclass(frozen=True)
class Inspection:
    """A description of logs. Each spread is a dict of `min`, `median`, `mean` and `max`.

    Attributes:
        data: The numbers of episodes and transitions, and how the episodes ended.
        origin: The format, and the keys or columns that played each role.
        starts: How many episodes are logged from their start.
        lengths: The spread of the number of transitions in an episode.
        returns: The spread of the episodes' undiscounted sums of rewards.
        rewards: The spread of single rewards.
        observations: The `name`, `shape`, `dtype`, `min` and `max` of each part.
        actions: Their `type`, and `counts` of each action or the `min` and `max` of each column.
        dropped: How many rows were left out, by reason.
        warnings: Whatever looked suspicious.
        propensities: The spread of the behaviour policy's probabilities, if they were logged.
        missing: For a step table, how many observed cells are empty in each column that has any.
        categories: The levels of each of its categorical columns.
    """

    data: dict[str, int]
    origin: dict[str, Any]
    starts: int
    lengths: dict[str, float]
    returns: dict[str, float]
    rewards: dict[str, float]
    observations: tuple[dict[str, Any], ...]
    actions: dict[str, Any]
    dropped: dict[str, int]
    warnings: tuple[Notice, ...]
    propensities: dict[str, float] | None = None
    missing: dict[str, int] = dataclasses.field(default_factory=dict)
    categories: dict[str, list[Any]] = dataclasses.field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The fields, in types that JSON can hold."""
        return dataclasses.asdict(self)

    def summary(self) -> str:
        """A readable table of all but the warnings."""
        data = self.data
        ended = f"{data['terminated']:,} terminated, {data['truncated']:,} truncated"
        rows = [
            ("Episodes", f"{data['episodes']:,} ({ended})"),
            ("Transitions", f"{data['transitions']:,}"),
            ("Start states", f"{self.starts:,}"),
            ("Episode length", _describe_spread(self.lengths)),
            ("Undiscounted return", _describe_spread(self.returns)),
            ("Reward", _describe_spread(self.rewards)),
        ]
        for part in self.observations:
            found = f"{part['dtype']} {part['shape']}, {part['min']:.5g} to {part['max']:.5g}"
            rows.append((f"Observation {part['name']}".strip(), found))
        rows += [(f"Category {n}", _listed([*map(str, x)])) for n, x in self.categories.items()]
        rows += [(f"Missing {name}", f"{count:,} cell(s)") for name, count in self.missing.items()]
        rows.append(("Actions", self._describe_actions()))
        if self.propensities:
            rows.append(("Propensity", _describe_spread(self.propensities)))
        dropped = [f"{count:,}: {reason}" for reason, count in self.dropped.items()]
        rows += [("Rows dropped", line) for line in dropped or ["none"]]
        for role, found in self.origin.items():
            if isinstance(found, str):
                rows.append((role.capitalize(), found))
            elif found and found != [role]:
                label = "Unused columns" if role == "unused" else f"Read as {role}"
                rows.append((label, _listed(found)))
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:<{width}}  {found}" for label, found in rows)

    def _describe_actions(self) -> str:
        if "heads" in self.actions:
            return f"discrete, in heads of {_listed([*map(str, self.actions['heads'])])} choices"
        if self.actions["type"] == "discrete":
            counts = self.actions["counts"]
            names = self.actions.get("names", range(len(counts)))
            items = [f"{action} ({n:,} times)" for action, n in zip(names, counts, strict=False)]
        else:
            ranges = zip(self.actions["min"], self.actions["max"], strict=True)
            items = [f"[{low:.4g}, {high:.4g}]" for low, high in ranges]
        return f"{self.actions['type']}: {_listed(items)}"


def inspect_logs(source: Any, **options: Any) -> Inspection:
    """Describes logs as they are understood. It takes what `load_logs` takes.

    Examples:
        >>> import ivope
        >>> steps = {"observations": [0, 1, 0], "actions": [1, 0, 1], "rewards": [0, 1, 2]}
        >>> steps["terminals"] = [False, True, True]
        >>> ivope.inspect_logs(steps).returns["mean"]
        1.5
    """
    logs = load_logs(source, **options)
    actions: dict[str, Any]
    parts, missing, categories = list(trees.named_leaves(logs.observations)), {}, {}
    if logs.schema and logs.schema.coded:
        seen = [table.observations for table in logs.tables] or [logs.observations]
        missing = logs.schema.missing(np.concatenate(seen))
        categories = {v.name: list(v.levels) for v in logs.schema.variables if v.levels}
        cells = logs.schema.decode(logs.observations).drop(columns=list(categories))
        parts = [(n, cells[n].dropna().to_numpy()) for n in cells.select_dtypes(["number", "bool"])]
        categories |= {v.name: list(v.words) for v in logs.schema.variables if v.words}
    if logs.discrete:
        actions = {"type": "discrete", "counts": np.bincount(logs.actions).tolist()}
        actions |= {"names": logs.action_names()} if logs.schema and logs.schema.actions else {}
    else:
        low, high = logs.actions.min(axis=0).tolist(), logs.actions.max(axis=0).tolist()
        actions = {"type": "continuous", "min": low, "max": high}
    if logs.heads:
        counts = np.bincount(logs.joint(logs.heads).actions).tolist()
        actions |= {"type": "discrete", "heads": list(logs.heads), "counts": counts}
    return Inspection(
        data=logs.counts(),
        origin=dict(logs.origin),
        starts=len(logs.start_episode),
        lengths=_spread(np.bincount(logs.episode)),
        returns=_spread(logs.returns(1.0)),
        rewards=_spread(logs.rewards),
        observations=tuple(
            {
                "name": name,
                "shape": leaf.shape[1:],
                "dtype": leaf.dtype.name,
                "min": float(leaf.min()),
                "max": float(leaf.max()),
            }
            for name, leaf in parts
            if len(leaf)
        ),
        actions=actions,
        dropped=dict(logs.dropped),
        warnings=logs.notices,
        missing=missing,
        categories=categories,
        propensities=None if logs.propensities is None else _spread(logs.propensities),
    )


def _listed(items: list[str]) -> str:
    more = f", … ({len(items)} in all)" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more


def _spread(values: np.ndarray) -> dict[str, float]:
    return {name: float(getattr(np, name)(values)) for name in ("min", "median", "mean", "max")}


def _describe_spread(spread: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.5g}" for name, value in spread.items())
