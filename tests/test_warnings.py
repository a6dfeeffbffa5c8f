"""Every warning is raised by data with its fault, and not by data that is alike but sound.

To add a code, write a function of that name under `@case`. It takes `faulty`, and returns what
ivope gave: a result, logs or a bound policy.
"""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression

import ivope
from benchmarks import missing
from ivope.checks.findings import WARNINGS
from ivope.data.logs.archive import open_archive
from tests.codes import in_source
from tests.promises.releases import RELEASES, recorded
from tests.weights.journeys import Journeys
from tests.worlds import Cart, Fading, Finite, Throttle, first_action

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def without(columns, *keys):
    return {key: values for key, values in columns.items() if key not in keys}


def draws(count, rows):
    return np.random.default_rng(0).standard_normal((count, rows))


# Reading logs

CART, WORLD, JOURNEYS = Cart(), Finite(), Journeys()
ROWS = np.arange(60)
LOGS = CART.logs(6, 10)
ENDED = LOGS | {"terminals": np.isin(ROWS, [9, 29]), "timeouts": np.isin(ROWS, [19, 39, 49, 59])}
NEXT = ["next_obs"]


def step_table():
    return pd.DataFrame(
        {
            "episode": ROWS // 10,
            "step": ROWS % 10,
            "obs": LOGS["observations"][:, 0],
            "next_obs": LOGS["next_observations"][:, 0],
            "action": ROWS % 2,
            "reward": LOGS["rewards"],
            "terminal": False,
        }
    )


def replay_buffer(capacity):
    """The arrays of Stable-Baselines3, for one environment."""
    held = without(LOGS, "terminals") | {"dones": LOGS["timeouts"]}
    held["actions"] = np.tanh(held["actions"])
    return {key: np.concatenate([x, np.zeros_like(x)])[:capacity, None] for key, x in held.items()}


@case
def leading_zeros(faulty):
    return ivope.load_logs(step_table().assign(obs="07" if faulty else "7", next_obs="7"))


def in_two_files(first, second, **options):
    first.to_csv("first.csv", index=False)
    second.to_csv("second.csv", index=False)
    return open_archive(["first.csv", "second.csv"], options, lambda piece: {}, 0).sample


@case
def overlapping_files(faulty):
    return in_two_files(step_table()[: 35 if faulty else 30], step_table()[30:])


@case
def shared_ids(faulty):
    table = step_table().rename(columns={"episode": "user"})
    second = table[30:].assign(user=table.user - 3 * faulty)
    return in_two_files(table[:30], second, episode_column="user")


@case
def no_terminals(faulty):
    return ivope.load_logs(without(LOGS, "terminals") if faulty else LOGS)


@case
def no_time_limits(faulty):
    return ivope.load_logs(without(LOGS, "next_observations", *["timeouts"] * faulty))


@case
def unmarked_endings(faulty):
    return ivope.load_logs(without(LOGS, "timeouts") if faulty else LOGS)


@case
def time_limit_as_termination(faulty):
    swapped = {"terminals": LOGS["timeouts"], "timeouts": LOGS["terminals"]}
    return ivope.load_logs(LOGS | swapped if faulty else LOGS)


@case
def done_includes_time_limits(faulty):
    dones = ENDED["terminals"] | (ENDED["timeouts"] & faulty)
    return ivope.load_logs(without(ENDED, "terminals") | {"dones": dones})


@case
def endings_assumed(faulty):
    """An expert's file from Stable Baselines marks only the starts."""
    arrays = {"obs": LOGS["observations"], "actions": LOGS["actions"], "rewards": LOGS["rewards"]}
    arrays |= {"episode_returns": np.zeros(6), "episode_starts": ROWS % 10 == 0}
    np.savez("expert.npz", **arrays)
    return ivope.load_logs("expert.npz", endings_are_time_limits=not faulty)


@case
def steps_after_termination(faulty):
    terminals = np.equal(ROWS, 4 if faulty else 9)
    endings = {"terminals": terminals, "timeouts": LOGS["timeouts"] & ~terminals}
    return ivope.load_logs(LOGS | endings | {"episode": ROWS // 10})


@case
def reset_as_next_observation(faulty):
    following = {"next_observations": np.roll(LOGS["observations"], -1, axis=0)}
    return ivope.load_logs(LOGS | following if faulty else LOGS)


@case
def shared_final_observation(faulty):
    states = (np.arange(12)[:, None] + np.arange(31)) % 20
    if faulty:
        states[:, -1] = 77
    rest = {"actions": np.zeros(30, int), "rewards": np.ones(30), "terminations": np.zeros(30)}
    return ivope.load_logs([rest | {"observations": each} for each in states])


@case
def discounts_ignored(faulty):
    discounts = (0.9 if faulty else 1.0) * ~ENDED["terminals"]
    return ivope.load_logs(without(ENDED, "terminals") | {"discounts": discounts})


@case
def rewards_out_of_line(faulty):
    table = step_table().drop(columns=NEXT)
    return ivope.load_logs(table.assign(reward=table.reward * (table.step > 0 if faulty else 1)))


@case
def missing_steps(faulty):
    return ivope.load_logs(step_table().drop(index=4 if faulty else 9))


@case
def mid_episode_starts(faulty):
    return ivope.load_logs(step_table().drop(index=0 if faulty else 9))


@case
def no_start_states(faulty):
    return ivope.load_logs(step_table().assign(is_first=(ROWS % 10 == 0) & (not faulty)))


@case
def starts_assumed(faulty):
    return ivope.load_logs(step_table().query("step > 1" if faulty else "step < 8"))


@case
def irregular_steps(faulty):
    time = ROWS + faulty * np.random.default_rng(0).random(60)
    return ivope.load_logs(step_table().assign(time=time).drop(columns=["step", *NEXT]))


@case
def unused_dates(faulty):
    date = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS + faulty * (ROWS // 4), "D")
    return ivope.load_logs(step_table().assign(date=date).drop(columns=["step", *NEXT]))


@case
def lasting_effects(faulty):
    episode, step = np.divmod(np.arange(1500), 5)
    noise, own = draws(2, 1500)
    table = {"episode": episode, "step": step, "obs": 0 * step, "action": 0 * step}
    table["reward"] = noise + faulty * own[episode]
    found = ivope.evaluate(pd.DataFrame(table), first_action, horizon=5, below=0)
    return SimpleNamespace(notices=found.below["warnings"])


@case
def drop_out(faulty):
    table = missing.Cohort().table(300, leave=0.5 * faulty)
    return ivope.evaluate(table, missing.treat, horizon=6, **missing.STEPS)


@case
def rows_out_of_order(faulty):
    table = step_table().sample(frac=1, random_state=0)
    return ivope.load_logs(table.drop(columns=["step"] * faulty))


@case
def order_assumed(faulty):
    table = step_table().sort_values("step", kind="stable")
    return ivope.load_logs(table.drop(columns=NEXT + ["step"] * faulty))


@case
def unfilled_rows(faulty):
    return ivope.load_logs(replay_buffer(120 if faulty else 60))


@case
def actions_rescaled(faulty):
    space = SimpleNamespace(low=[-1], high=[10 if faulty else 1])
    facts = {"pos": 60, "full": False, "n_envs": 1, "action_space": space}
    return ivope.load_logs(SimpleNamespace(**replay_buffer(120), **facts))


@case
def action_scale_unknown(faulty):
    return ivope.load_logs(replay_buffer(60), action_bounds=None if faulty else "-2,2")


@case
def reset_rows(faulty):
    """A corridor of three steps. After each ending, the faulty logs spend a row on the reset."""
    states = np.tile([0, 1, 2, 3] if faulty else [0, 1, 2], 20)
    rest = {"actions": 0 * states, "rewards": -1.0 * (states < 3), "terminals": states == 2}
    return ivope.load_logs(rest | {"observations": states})


@case
def actions_joined(faulty):
    parts = {"left": LOGS["actions"], "right": LOGS["actions"]}
    return ivope.load_logs(LOGS | {"actions": parts if faulty else np.hstack([*parts.values()])})


@case
def parts_skipped(faulty):
    seen = {"state": np.eye(4), "goal": np.full(4, "lift the cup" if faulty else 1.0)}
    steps = {"observation": seen, "action": np.ones((4, 2)), "reward": np.array([1.0, 1, 1, 0])}
    return ivope.load_logs([{"steps": steps | {"is_terminal": np.arange(4) == 3}}])


@case
def shapes_unknown(faulty):
    """Minari's Parquet files hold every array flat, and its metadata may give their shapes."""
    data = Path(tempfile.mkdtemp(dir="."), "data")
    (data / "0").mkdir(parents=True)
    space = '{"type": "Box", "dtype": "float64", "shape": [2, 3], "low": 0, "high": 99}'
    about = {"data_format": "parquet", "total_episodes": 1, "total_steps": 3}
    pd.Series(about | ({} if faulty else {"observation_space": space})).to_json(
        data / "metadata.json"
    )
    columns = {"observations": list(np.arange(24.0).reshape(4, 6)), "actions": [0, 1, 0, 0]}
    columns |= {"rewards": [1.0, 2, 3, 0], "terminations": np.arange(4) == 2}
    pq.write_table(pa.table(columns | {"truncations": [False] * 4}), data / "0/part-0.parquet")
    return ivope.load_logs(data.parent)


@case
def large_integers_rounded(faulty):
    ids = (2**60 if faulty else 2**40) + np.arange(4)
    table = {"obs_0": ids, "obs_1": 0.5, "action": 0, "reward": 1, "terminal": True}
    return ivope.load_logs(pd.DataFrame(table))


@case
def propensities_ignored(faulty):
    known = LOGS | {"propensities": np.full(60, 0.5)}
    return ivope.Logs.joined([ivope.load_logs(known), ivope.load_logs(LOGS if faulty else known)])


@case
def similar_labels(faulty):
    actions = ["gift", "Gift" if faulty else "call"]
    return ivope.load_logs(pd.DataFrame({"obs": 0, "action": actions, "reward": 1, "terminal": 1}))


# Recording


class Once(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(1)

    def __init__(self, start):
        self.action_space = gymnasium.spaces.Discrete(3, start=start)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, True, False, {}


@case
def actions_renumbered(faulty):
    return ivope.record(ivope.from_gymnasium(Once(-1 if faulty else 0)), first_action, episodes=5)


@case
def discounts_as_terminations(faulty):
    return ivope.record(Fading(0.5 if faulty else 1.0), first_action, episodes=5)


# Policies


@case
def action_range(faulty):
    return ivope.bind_policy(CART.policy(10 if faulty else 1), ivope.load_logs(CART.logs(20, 10)))


@case
def unlogged_action(faulty):
    logs = ivope.load_logs(step_table())
    return ivope.bind_policy(lambda x: np.full(len(x), 2 if faulty else 1), logs)


@case
def observe_failed(faulty):
    class Actor:
        def observe_first(self, timestep): ...

        def select_action(self, observation):
            return 0

        def observe(self, action, next_timestep):
            if faulty:
                raise RuntimeError("no replay")

    return ivope.bind_policy(Actor(), ivope.load_logs(step_table()))


# Episodes

PLAIN = {"discount": 0.9, "method": "lstd", "checks": False}
LINE = PLAIN | {"settings": {"features": "polynomial", "degree": 1}}


def evaluate(logs=None, **options):
    logs = WORLD.logs() if logs is None else logs
    return ivope.evaluate(logs, WORLD.policy(), **{"discount": 0.9} | options)


def finite_table(episodes=100, length=4):
    logs = JOURNEYS.logs(episodes, length)
    episode, step = np.divmod(np.arange(episodes * length), length)
    return pd.DataFrame(without(logs, "propensities")).assign(episode=episode, step=step)


@case
def policy_unknown(faulty):
    table = step_table().assign(obs=ROWS % 10, next_obs=(ROWS + 1) % 10)
    if faulty:
        table.loc[table.step == 9, "next_obs"] = 10
    return ivope.evaluate(table, "columns:action", **PLAIN)


@case
def policy_reads_more(faulty):
    table = finite_table()
    table["pick"] = (table.episode if faulty else table.observations) % 2
    return ivope.evaluate(table, "columns:pick", **PLAIN)


@case
def unknown_past(faulty):
    table = finite_table()
    late = (table.episode % 2 == 0) & (table.step < 2 if faulty else table.step >= 2)
    return ivope.evaluate(table[~late], first_action, history=1, **PLAIN)


@case
def step_matters(faulty):
    table = finite_table()
    table["rewards"] += 5 * faulty * (table.step == 3)
    return ivope.evaluate(table, first_action, horizon=2, **PLAIN)


@case
def no_segments(faulty):
    """Weights need ten episodes in a segment."""
    table = finite_table().assign(shop=lambda t: t.episode < (5 if faulty else 50), propensity=0.5)
    options = {"horizon": 2, "by": "shop", "method": "ips", "checks": False}
    return ivope.evaluate(table, first_action, **options)


@case
def candidate_failed(faulty):
    class Broken(LinearRegression):
        def fit(self, x, y):
            raise ValueError("broken")

    learner = Broken() if faulty else LinearRegression()
    return ivope.evaluate(JOURNEYS.logs(300, 2), JOURNEYS.policy(), horizon=2, learner=learner)


@case
def learner_unused(faulty):
    """Over many steps, a few episodes take all the weight."""
    steps = 20 if faulty else 2
    logs = JOURNEYS.logs(300, steps)
    return ivope.evaluate(logs, first_action, horizon=steps, learner=LinearRegression())


@case
def unchecked(faulty):
    return evaluate(method="lstd", checks=not faulty)


@case
def few_episodes(faulty):
    return evaluate(JOURNEYS.logs(*(4, 400) if faulty else (40, 40)))


@case
def low_coverage(faulty):
    logger = [0.5, 0.5, 0] if faulty else [0.4, 0.4, 0.2]
    return evaluate(WORLD.logs(table=np.tile(logger, (8, 1))))


@case
def leaves_logs(faulty):
    world, settings = Throttle(), {"steps": 100, "model_steps": 400}
    policy = world.policy(0.7 if faulty else 0.1)
    return ivope.evaluate(world.logs(), policy, discount=0.9, effort="quick", settings=settings)


@case
def hidden_state(faulty):
    logs = WORLD.logs()
    logs["rewards"] += faulty * (ivope.load_logs(logs).episode % 2)
    return evaluate(logs)


@case
def rare_rewards(faulty):
    logs = WORLD.logs()
    wins = np.random.default_rng(0).random(len(logs["rewards"])) < (0.001 if faulty else 0.1)
    return evaluate(logs | {"rewards": 1.0 * wins})


@case
def fit_failed(faulty):
    """Action 0 stays put, so with no discount a policy that keeps to it has no value."""
    table = pd.DataFrame({"obs": 0, "next_obs": 0, "action": ROWS % 2, "terminal": ROWS % 2})
    chances = {"ends": [0.0, 1.0], "lingers": [1.0, 0.0] if faulty else [0.9, 0.1]}
    policies = {name: lambda x, p=p: np.tile(p, (len(x), 1)) for name, p in chances.items()}
    return ivope.evaluate(table.assign(reward=1.0), policies, discount=1)


@case
def not_converged(faulty):
    return evaluate(method="fqe", settings={"steps": 20 if faulty else 2000})


@case
def out_of_range(faulty):
    """A line through the logged states runs off to any value far from them."""
    logs = CART.logs(100)
    logs["rewards"] = np.tanh(logs["observations"][:, 0])
    return ivope.evaluate(logs, CART.policy(), starts=[[50.0 if faulty else 0.5, 0]], **LINE)


@case
def moment_violation(faulty):
    """One feature can't hold the Q of eight states."""
    return evaluate(method="lstd", settings={"features": "fourier", "size": 1 if faulty else 32})


@case
def methods_disagree(faulty):
    return moment_violation(faulty)


# Weights


def weighted(method, scale=1.0, length=8, **options):
    logs = JOURNEYS.logs(1000, length)
    logs["propensities"] *= scale
    return ivope.evaluate(logs, JOURNEYS.policy(0.3), method=method, **options)


def bandit(chance=0.5, rows=1000):
    """The logger makes its offer with some chance."""
    rng = np.random.default_rng(0)
    x, offer = np.arange(rows) % 2, 1 * (rng.random(rows) < chance)
    table = {"x": x, "offer": offer, "y": x + offer + rng.standard_normal(rows)}
    table["propensity"] = np.where(offer, chance, 1 - chance)
    return pd.DataFrame(table)


def offer_to_all(table, **options):
    options = {"outcome": "y", "treatment": "offer", "covariates": "x"} | options
    return ivope.evaluate_bandit(table, lambda x: np.ones(len(x), int), **options)


@case
def propensities_unused(faulty):
    return weighted("auto", 0.8 if faulty else 1.0, horizon=8)


@case
def fitted_tail(faulty):
    return weighted("ips", length=3, discount=0.9, horizon=None if faulty else 3)


@case
def low_effective_sample(faulty):
    return offer_to_all(bandit(0.01 if faulty else 0.2), method="ips")


@case
def large_weight(faulty):
    table = bandit()
    table.loc[table.offer.idxmax(), "propensity"] = 0.01 if faulty else 0.2
    return offer_to_all(table, method="ips")


@case
def mean_weight(faulty):
    table = bandit()
    table["propensity"] *= 0.6 if faulty else 1.0
    return offer_to_all(table, method="ips")


@case
def no_support(faulty):
    return offer_to_all(bandit(np.where(np.arange(1000) % 2, 0.5, 0.0 if faulty else 0.3)))


@case
def unlogged_confounder(faulty):
    table = bandit(np.where(np.arange(1000) % 2, 0.85, 0.15))
    table = table.assign(y=table.y + 2 * table.x, other=np.arange(1000) % 3)
    return offer_to_all(table, covariates="other" if faulty else "x,other")


@case
def estimated_propensities(faulty):
    return offer_to_all(bandit().drop(columns=["propensity"] * faulty))


@case
def pooled_labels(faulty):
    table = bandit(rows=660).drop(columns="propensity")
    table["x"] = [f"town {k % (330 if faulty else 10)}" for k in table.index]
    return offer_to_all(table, method="ips")


# Effects


def instrumented(strength=1.0, leak=0.0, rows=500):
    z1, z2, age, hidden, noise = draws(5, rows)
    x = strength * (z1 + z2) + age + hidden
    y = 2 * x - age + leak * z2 + hidden + noise
    return pd.DataFrame({"y": y, "x": x, "z1": z1, "z2": z2, "age": age})


def effect(table=None, **options):
    roles = {"outcome": "y", "treatment": "x", "instruments": "z*", "covariates": "age"}
    table = instrumented() if table is None else table
    return ivope.estimate_effect(table, **roles | {"method": "2sls"} | options)


@case
def weak_instrument(faulty):
    return effect(instrumented(0.02 if faulty else 0.5))


@case
def constant_effect(faulty):
    return effect(at={"x": [0.0, 1.0]} | ({"age": [0.0, 0.0]} if faulty else {}))


@case
def overidentification(faulty):
    return effect(instrumented(leak=2.0 * faulty))


@case
def instrument_is_treatment(faulty):
    table = instrumented()
    return effect(table.assign(z1=table["x" if faulty else "z1"].round(1)), instruments="z1")


@case
def stage1_underfit(faulty):
    return effect(method="kiv", settings={"size": 32} | ({"stage1_ridge": 30.0} if faulty else {}))


@case
def weak_proxies(faulty):
    hidden, *noise = draws(5, 500)
    table = {"x": hidden + noise[0], "y": hidden + noise[1], "z": hidden + noise[2] / 2}
    table["w"] = (0 if faulty else 2) * hidden + noise[3]
    roles = {"treatment_proxies": "z", "outcome_proxies": "w"}
    return effect(table, instruments=None, covariates=None, **roles)


@case
def no_overlap(faulty):
    table = instrumented()
    table["x"] = 1 * (table.age + (0 if faulty else 3) * table.z1 > 0)
    return effect(table, instruments=None, method="linear")


@case
def extrapolation(faulty):
    return effect(at=[0, 30 if faulty else 1])


@case
def baseline(faulty):
    return effect(method="naive" if faulty else "2sls")


@case
def few_clusters(faulty):
    table = instrumented().assign(town=np.arange(500) % (19 if faulty else 100))
    return effect(table, cluster="town")


def offers(**changes):
    """A bandit in which half of the rows click, and a policy that mostly makes the offer."""
    x, noise, other = draws(3, 2000)
    table = pd.DataFrame(
        {"x": x, "a": 1 * (other > 0), "y": 1.0 * (noise < other), "propensity": 0.5}
    )
    return table.assign(p_0=0.2, p_1=0.8).assign(**changes)


def valued(table, covariates="x", **options):
    roles = {"outcome": "y", "treatment": "a", "covariates": covariates}
    return ivope.evaluate_bandit(table, "columns:p_*", **roles, **options)


@case
def covariate_after_action(faulty):
    return valued(offers(z=lambda t: t.y if faulty else t.x**2), "x,z")


@case
def repeated_rows(faulty):
    table = offers() if faulty else offers(x=lambda t: t.x.round())
    return valued(pd.concat([table, table]))


@case
def columns_in_order(faulty):
    names = {"p_0": "p_control", "p_1": "p_treated"} if faulty else {}
    return valued(offers(p_0=0.5, p_1=0.5).rename(columns=names))


@case
def policy_reads_logs(faulty):
    def chosen(table):
        return 0.2 + 0.6 * ((table.y if faulty else table.x) > 0)

    return valued(offers(p_1=chosen, p_0=lambda t: 1 - t.p_1))


@case
def illegal_action(faulty):
    table = offers(legal_0=1, legal_1=lambda t: t.a | (t.x < 2))
    table = table if faulty else table.assign(p_1=0.8 * table.legal_1, p_0=lambda t: 1 - t.p_1)
    return valued(table, mask_columns="legal_*")


@case
def masks_ignored(faulty):
    logs = LOGS | {"actions": ROWS % 2, "action_masks": np.ones((60, 1 if faulty else 2))}
    return ivope.load_logs(logs)


@case
def read_as_dose(faulty):
    table = offers(a=np.arange(2000) % 4)
    return ivope.estimate_effect(
        table, outcome="y", treatment="a", categorical=["a"] * (not faulty)
    )


@case
def imbalance(faulty):
    x, noise, other = draws(3, 1000)
    table = {"x": x, "a": 1 * (x + 2 * other > 0), "y": x + noise}
    blind = {"propensity_learner": DummyClassifier()} if faulty else {}
    return ivope.estimate_effect(table, outcome="y", treatment="a", covariates="x", **blind)


def with_an_empty(column):
    table = missing.patients(0, rows=300)[0]
    table.loc[:20, column] = np.nan
    return ivope.estimate_effect(table, outcome="y", treatment="a", covariates="old")


@case
def missing_outcomes(faulty):
    return with_an_empty("y" if faulty else "other")


@case
def missing_covariates(faulty):
    return with_an_empty("old" if faulty else "other")


@case
def staggered_adoption(faulty):
    unit, year = np.divmod(np.arange(240), 6)
    on = (year >= 2 + faulty * (unit % 3)) & (unit < 30)
    table = {"unit": unit, "year": year, "x": 1 * on, "y": draws(1, 240)[0]}
    return effect(table, instruments=None, covariates=None, absorb="unit,year", method="linear")


@case
def dropped_rows(faulty):
    table = instrumented().assign(unused=1.0)
    table.loc[0, "age" if faulty else "unused"] = np.nan
    return effect(table)


@case
def uninformative_rows(faulty):
    return effect(instrumented().assign(w=np.arange(500) % 3 + (0 if faulty else 1)), weights="w")


@case
def redundant_columns(faulty):
    table = instrumented().assign(old=lambda t: 1 * (t.age > 0))
    table["young"] = 1 * (table.age <= (0 if faulty else -1))
    return effect(table, covariates="age,old,young")


@case
def ignored_columns(faulty):
    return effect(at={"x": [0.0], "colour" if faulty else "age": [1.0]})


@case
def read_as_image(faulty):
    """256 numbered columns fill a square, and 255 don't."""
    pixels = draws(256 if faulty else 255, 300)
    table = instrumented(rows=300).join(pd.DataFrame(pixels.T).add_prefix("pixel_"))
    roles = {"treatment_proxies": "pixel_*", "outcome_proxies": "z1", "instruments": None}
    return effect(table.assign(z1=table.z1**2), **roles, method="naive", at=[0.0])


def codes(given):
    if isinstance(given, ivope.Evaluation | ivope.Effect):
        parts = [own["warnings"] for each in given for own in each.segments.values()]
        return {notice.code for own in (*parts, *(x.warnings for x in given)) for notice in own}
    return {notice.code for notice in given.notices}


@pytest.mark.parametrize("faulty", [True, False], ids=["raised", "quiet"])
@pytest.mark.parametrize("code", CASES)
def test_a_warning_follows_its_fault(code, faulty, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = codes(CASES[code](faulty))
    assert (code in found) == faulty, found
    assert code == "fit_failed" or "fit_failed" not in found


def test_every_code_has_a_case():
    """Codes are gathered in three ways, so that none escapes by how the source spells it."""
    released = (recorded(release, "warnings") for release in RELEASES)
    assert in_source().union(WARNINGS, *released) - CASES.keys() == set()
