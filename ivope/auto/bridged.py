"""`auto` with outcome proxies: a bridge on product features, beside the plain estimate."""

from dataclasses import replace

from ivope.auto.blend import Candidate, likely_error, row
from ivope.checks.findings import Findings
from ivope.checks.proxies import check_bridge, compare_with_plain
from ivope.checks.returns import check_range
from ivope.estimands.base import Estimation
from ivope.estimands.bridged_value import BridgedValue
from ivope.inference.jackknife import jackknifed
from ivope.methods.parts.products import product_sides
from ivope.training.runner import Runner


def bridged(estimand: BridgedValue, plain: Estimation, runner: Runner) -> Estimation:
    """What `plain` found of coverage holds here too. See docs/explanation/proxies.md."""
    runner.progress("auto: bridge", 0.0)
    x, z = product_sides(problem := estimand.problem(runner))
    solved = jackknifed(problem, x, z, runner.seed)
    answer = replace(solved.answer, unseen=plain.number.unseen)
    answer = answer.with_bias({"weak proxies": solved.unidentified, "misfit": solved.misfit})
    answer = answer.within(*problem.plain.possible_returns())
    recipe = f"a bridge on {x.size} features, with the past as the instrument"
    measured = {"recipe": recipe, "size": x.size, "approximation_error": answer.bias}
    limits = plain.limits + check_bridge(problem, answer, solved)
    limits += compare_with_plain(answer, plain.number, estimand.level)
    found = Estimation(
        answer=answer,
        covers=f"{estimand.noise}, and what the proxies leave unknown",
        findings=limits
        + Findings(measured=measured)
        + check_range(solved.answer.value, problem.plain.possible_returns(), problem.plain.spread),
        limits=limits,
        picture=plain.picture,
    )
    both = (("bridge", found, 1.0), ("plain", plain, 0.0))
    rows = tuple(row(name, Candidate(x), likely_error(x.number), w) for name, x, w in both)
    return replace(found, reported={"candidates": rows})
