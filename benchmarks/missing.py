"""Errors and intervals where people drop out, weeks are skipped, or cells are empty.

    python -m benchmarks.missing [CASE ...] [--seeds 20] [--first-seed 0]

The seed draws each world's coefficients as well as its data.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import ivope

STEPS = {"episode_column": "id", "step_column": "t", "action_columns": "a", "reward_column": "r"}
STEPS |= {"terminal_column": "over", "observation_columns": "x*"}


@dataclass
class Cohort:
    """Patients whose sickness drives events, treatment and leaving. The reward is 1 at an event.

    With no `columns`, a patient is sick or well. Otherwise sickness is a mix of so many numbers,
    of which every other one is fixed for life.
    """

    seed: int = 0
    columns: int = 0
    visits: int = 6

    def __post_init__(self):
        rng = np.random.default_rng([self.seed, 1])
        self.mix = rng.normal(size=max(self.columns, 1))
        self.mix /= np.linalg.norm(self.mix) * (np.sign(self.mix[0]) if not self.columns else 1)
        self.hazard, self.benefit = rng.uniform(1, 1.8), rng.uniform(0.2, 0.6)

    def _next(self, x, a, rng):
        if not self.columns:
            return 1.0 * (rng.random(x.shape) < 0.15 + 0.65 * x - 0.1 * a[:, None])
        moved = 0.8 * x + 0.6 * rng.normal(size=x.shape) - 0.2 * a[:, None] * self.mix
        return np.where(np.arange(self.columns) % 2, x, moved)

    def table(self, people, leave=0.0, skip=0.0, always=False, seed=0):
        """The sickest `leave` after a visit with that chance. Any later visit may be `skip`ped."""
        rng, ids, rows = np.random.default_rng([self.seed, 2, seed]), np.arange(people), []
        x = rng.normal(size=(people, len(self.mix)))
        x = x if self.columns else 1.0 * (x > 0.5)
        for t in range(self.visits):
            sick = x @ self.mix if self.columns else 2 * x[:, 0] - 1
            a = 1 * (rng.random(len(x)) < (1 if always else expit(0.8 * sick)))
            event = rng.random(len(x)) < expit(-2.5 + self.hazard * sick - self.benefit * a)
            own = {"id": ids, "t": t, "a": a, "r": 1.0 * event, "over": event, "p_0": 0, "p_1": 1}
            own |= {f"x{k}": column for k, column in enumerate(x.T)}
            rows.append(pd.DataFrame(own)[(rng.random(len(x)) >= skip) | (t == 0)])
            stay = ~event & (rng.random(len(x)) >= leave * expit(3 * sick))
            ids, x = ids[stay], self._next(x, a, rng)[stay]
        return pd.concat(rows, ignore_index=True)

    def risk(self, people=400_000):
        """That of always treating, by simulation."""
        return self.table(people, always=True, seed=1).r.sum() / people


def treat(observations):
    return np.ones(len(observations), int)


def on_cohort(columns, policy=treat, **lost):
    def run(seed):
        world = Cohort(seed, columns)
        found = ivope.evaluate(world.table(5000, **lost), policy, horizon=6, seed=seed, **STEPS)
        return world.risk(), found.value, found.interval

    return run


def patients(seed, rows=4000, dose=False):
    """The old gain most from the treatment, and get it most often. The average effect is 2."""
    rng = np.random.default_rng(seed)
    old, frail, other = rng.random(rows), *rng.normal(size=(2, rows))
    a = 1.0 * (rng.random(rows) < expit(2 * old - 1 + rng.uniform(0.3, 0.8) * frail))
    a = a + rng.normal(0, 0.5, rows) if dose else a
    y = old + frail + 4 * old * a + rng.normal(size=rows)
    return pd.DataFrame({"old": old, "frail": frail, "other": other, "a": a, "y": y}), rng


def on_patients(column, chance, **options):
    def run(seed):
        table, rng = patients(seed, **options)
        table[column] = table[column].mask(rng.random(len(table)) < chance(table))
        roles = {"outcome": "y", "treatment": "a", "covariates": "old,frail,other"}
        found = ivope.estimate_effect(table, seed=seed, **roles).average_effect
        return 2.0, found["estimate"], found["interval"]

    return run


CASES = {
    "complete": on_cohort(0),
    "drop_out": on_cohort(0, leave=0.4),
    "gaps": on_cohort(0, skip=0.3),
    "complete_2": on_cohort(2),
    "drop_out_2": on_cohort(2, leave=0.4),
    "complete_12": on_cohort(12),
    "drop_out_12": on_cohort(12, leave=0.4),
    "drop_out_12_columns": on_cohort(12, "columns:p_*", leave=0.4),
    "outcomes": on_patients("y", lambda t: t.old * (0.5 + 0.3 * t.a.clip(0, 1))),
    "outcomes_dose": on_patients("y", lambda t: 0.8 * t.old, dose=True),
    "confounder": on_patients("frail", lambda t: 0.3),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    print("| Case | Mean error | Root mean square | Half-width | Intervals that hold |")
    for name in given.cases:
        runs = [CASES[name](given.first_seed + k) for k in range(given.seeds)]
        errors = np.array([value / truth - 1 for truth, value, _ in runs])
        width = np.mean([(high - low) / 2 / truth for truth, _, (low, high) in runs])
        held = sum(low <= truth <= high for truth, _, (low, high) in runs)
        print(
            f"| `{name}` | {errors.mean():+.1%} | {np.sqrt(np.mean(errors**2)):.1%} | {width:.1%} "
            f"| {held} of {len(runs)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
