"""The sentences and small tables of an effect's summary."""

from collections.abc import Mapping
from typing import Any

from ivope.results.text import interval_name, number, span

_SHOWN = 12
_COMPLIERS = (
    "If the effect differs between people, this is that of the compliers: those whose treatment "
    "the instruments change."
)


def opening(result: Any) -> list[str]:
    """A line for each average effect, and then the first stage of the first fit that has one."""
    lines, compliers, curves = [], False, result.results
    for curve in curves:
        for term, effect in list(curve.average_effects.items())[:_SHOWN]:
            line = f"Average effect of {term} on {curve.outcome or result.data['outcome']}"
            line += f"{_numbers(effect, result.treated, result.level)}, by {curve.method}"
            line += f" ({curve.grade})." if curve.grade else "."
            if result.lower_is_better and effect["verdict"] != "unclear":
                line += f" Lower is better, so that is a change for the {effect['verdict']}."
            lines.append(line)
            compliers |= effect["population"] == "compliers"
    stages = next(filter(None, (_first_stage(curve.diagnostics) for curve in curves)), [])
    return lines + stages + [_COMPLIERS] * compliers


def conclusion(result: Any) -> str:
    """Whether the treatment moves the outcome, and by how much."""
    curve, treatment = result.results[0], ", ".join(result.data["treatment"])
    effect, outcome = curve.average_effect, curve.outcome or result.data["outcome"]
    if curve.grade == "unsupported" or curve.error:
        return f"The data can't tell what {treatment} does to {outcome}. The warnings say why."
    if effect is None:
        return f"The curve shows what {treatment} does to {outcome}."
    column, _, arms = (
        effect["term"].rpartition(": ") if effect["kind"] == "contrast" else ("", "", "")
    )
    arm, _, control = arms.partition(" vs ")
    change = (
        f"Setting {column} to {arm}, and not {control},"
        if arms
        else f"One more unit of {effect['term']}"
    )
    if effect["interval"] is None:
        return f"{change} changes {outcome} by about {number(effect['estimate'])}."
    low, high = effect["interval"]
    if low <= 0 <= high:
        ends = f"from {number(low, (low, high))} to {number(high, (low, high))}"
        return f"{change} has no clear effect on {outcome}: the change may be anything {ends}."
    least, most = (number(x, (low, high)) for x in sorted([abs(low), abs(high)]))
    verb, size = "raises" if low > 0 else "lowers", number(abs(effect["estimate"]), (low, high))
    return f"{change} {verb} {outcome} by {size} on average, and plausibly by {least} to {most}."


def _numbers(effect: Mapping[str, Any], treated: Mapping[str, Any], level: float) -> str:
    line = ", per unit" * (effect["kind"] == "slope")
    if effect["population"] == "treated":
        line += f", among rows with {', '.join(f'{k} = {v}' for k, v in treated.items())}"
    line += f": {number(effect['estimate'])}"
    if effect["interval"]:
        interval = f"{interval_name(level)} {span(effect['interval'])}"
        line += f" (standard error {number(effect['stderr'])}, {interval})"
    if ratio := effect.get("risk_ratio"):
        line += f", a risk ratio of {number(ratio['estimate'])} {span(ratio['interval'])}"
    return line


def _first_stage(found: Mapping[str, Any]) -> list[str]:
    lines = [
        f"The first-stage F of {name} is {number(f['f'])} (robust: {number(f['robust_f'])}"
        + (
            f", effective: {number(x)})."
            if (x := f.get("effective_f")) not in (None, f["robust_f"])
            else ")."
        )
        for name, f in found.get("first_stage", {}).items()
    ][:_SHOWN]
    if (gain := found.get("first_stage_gain")) is not None:
        lines.append(f"A cross-fitted curve in the instruments has a robust F of {gain:,.1f}.")
    return lines


def fit_notes(method: str, found: Mapping[str, Any], interval: str) -> list[str]:
    """The shapes that a fit took, and its classical tests."""
    notes = []
    if shapes := found.get("shapes"):
        notes.append(f"Beyond a line, {method} found {' and '.join(shapes)}.")
    if any("jump" in shape for shape in shapes or ()):
        notes.append("The average effect per unit leaves the jump out. The curve shows it.")
    if found.get("additive_covariates"):
        notes.append(
            f"An instrument is an interaction of the covariates, so {method} takes them not to "
            "interact in the outcome."
        )
    for term, slope in found.get("with_linear_covariates", {}).items():
        notes.append(
            f"The covariates' curves matter: taken as linear, they would give {term} a coefficient "
            f"of {number(slope)}."
        )
    for key, name in (("hansen", "Hansen's robust"), ("sargan", "Sargan's")):
        if test := found.get(key):
            notes.append(
                f"By {method}, {name} over-identification test gives {test['statistic']:.3g} "
                f"(p = {test['p_value']:.3g})."
            )
    for name, pieces in found.get("anderson_rubin", {}).items():
        ends = (
            ("-∞" if a is None else number(a), "∞" if b is None else number(b)) for a, b in pieces
        )
        where = " and ".join(f"[{low}, {high}]" for low, high in ends) or "empty"
        notes.append(f"By {method}, the Anderson–Rubin {interval} of {name} is {where}.")
    return notes


def least_balanced(balance: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The covariates that differ most between the arms, before or after weighting."""
    return sorted(balance.items(), key=lambda item: -max(map(abs, item[1].values())))[:_SHOWN]


def balance_rows(found: Mapping[str, Any]) -> list[list[str]]:
    terms = least_balanced(found.get("balance", {}))
    rows = [[name, f"{term['before']:.3f}", f"{term['after']:.3f}"] for name, term in terms]
    return [["covariate", "standardised difference", "after weighting"], *rows] if rows else []


def overlap_rows(found: Mapping[str, Any]) -> list[list[str]]:
    rows = [
        [
            name,
            f"{arm['rows']:,}",
            f"{arm['effective_rows']:,.0f}",
            f"{arm['least_chance']:.3f} to {arm['greatest_chance']:.3f}",
        ]
        for name, arm in found.get("overlap", {}).get("arms", {}).items()
    ]
    return [["arm", "rows", "effective rows", "its chance, over all rows"], *rows] if rows else []
