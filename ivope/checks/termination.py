"""Whether a policy is seen to end its episodes, without which an undiscounted sum has no value."""

from ivope.checks.findings import Findings
from ivope.problems.bellman import Bellman

_SELDOM = 0.1  # As a share of how often the logged steps terminate. It is empirical.


def check_termination(problem: Bellman) -> Findings:
    """Compares how often steps like the policy's terminate with how often logged ones do."""
    found, ends = Findings(), problem.logs.terminals
    if problem.discount < 1 or problem.finite_horizon:
        return found
    alike = problem.traces.alike.astype(float) ** 2
    if alike @ ends < _SELDOM * alike.sum() * ends.mean():
        found.warn(
            "extrapolation",
            "The discount is 1, but the logged steps that are like the policy's hardly ever end an "
            "episode. If it runs for ever, the logs don't determine its value. Give a --horizon, "
            "or a discount below 1.",
        )
    return found
