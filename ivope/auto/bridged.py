"""`auto` with outcome proxies: a bridge on product features, beside the plain estimate."""

from dataclasses import replace

import numpy as np

from ivope.checks.findings import Findings
from ivope.checks.proxies import check_bridge, compare_with_plain
from ivope.checks.returns import check_range
from ivope.estimators.episodes import Valuation
from ivope.estimators.protocol import Candidate, Estimation
from ivope.inference.jackknife import jackknifed
from ivope.methods.parts.products import product_sides
from ivope.problems.bridge import Bridge
from ivope.training.runner import Runner

# What the plain estimate found of the logs' reach holds whatever is hidden.
_KEPT = {"low_coverage", "few_episodes", "rare_rewards"}


def bridged(problem: Bridge, plain: Valuation, runner: Runner) -> Valuation:
    """docs/hidden.md gives the formulas."""
    runner.progress("auto: bridge", 0.0)
    x, z = product_sides(problem)
    solved = jackknifed(problem, x, z, runner.seed)
    bounds = problem.plain.possible_returns()
    answer = replace(
        solved.answer,
        value=float(np.clip(solved.answer.value, *bounds)),
        unshared=float(np.hypot(solved.unidentified, solved.misfit)),
        unseen=plain.answer.unseen,
        bounds=bounds,
    )
    beside = compare_with_plain(answer, plain.answer)
    recipe = f"a bridge on {x.size} features, with the past as the instrument"
    measured = {"recipe": recipe, "size": x.size, "approximation_error": answer.bias}
    limits = Findings([notice for notice in plain.limits.notices if notice.code in _KEPT])
    return Estimation(
        answer=answer,
        covers="sampling noise, clustered by episode, and what the proxies leave unknown",
        settings=plain.settings,
        findings=Findings(measured=measured) + check_range(problem.plain, solved.answer.value),
        limits=limits + check_bridge(problem, answer, solved) + beside,
        candidates=(
            Candidate("bridge", answer.value, None, answer.half_width / 1.96, 1.0),
            Candidate("plain", plain.answer.value, None, plain.answer.half_width / 1.96, 0.0),
        ),
        picture=plain.picture,
        spread=problem.spread,
    )
