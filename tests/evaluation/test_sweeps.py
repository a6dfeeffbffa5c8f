"""Many policies in one call: on workers, and with those that are done skipped."""

import threading

import numpy as np
import pytest
from distributed import Client, LocalCluster

import ivope
from ivope.api import workers
from ivope.api.job import Job
from ivope.data.logs import pieces
from tests.worlds import Cart, Finite

WORLD, CART = Finite(), Cart()
LOGS, CART_LOGS = WORLD.logs(), CART.logs(100)
SHORT = {"steps": 80, "model_steps": 40, "widths": 8, "model_widths": 8}
CHECKPOINT = """
import pathlib
GAIN = float(pathlib.Path(__file__).with_suffix(".txt").read_text())
def policy(observations):
    return observations @ [[-GAIN], [-0.9]]
"""


def numbers(result):
    found = result if isinstance(result, dict) else result.to_dict()
    return found | {"results": [each | {"seconds": 0} for each in found["results"]]}


@pytest.fixture
def valued(monkeypatch):
    """The names of the policies that this process values."""
    names, value = [], Job.value
    monkeypatch.setattr(Job, "value", lambda job, p, *a: names.append(p.name) or value(job, p, *a))
    return names


@pytest.fixture
def client():
    options = {
        "processes": False,
        "dashboard_address": None,
        "host": "127.0.0.1",
        "protocol": "tcp",
    }
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        yield c


@pytest.mark.slow
def test_a_folder_gives_the_same_on_workers_and_costs_only_what_is_new(
    cli, tmp_path, monkeypatch, valued
):
    def write(step, gain):
        (tmp_path / f"run/step_{step}.py").write_text(CHECKPOINT)
        (tmp_path / f"run/step_{step}.txt").write_text(str(gain))

    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    np.savez("logs.npz", **CART_LOGS)
    write(10, 0.6), write(9, 0.2)
    call = ["evaluate", "logs.npz", "--policy", "run", "--discount", 0.9]
    call += [word for name, value in SHORT.items() for word in ("--set", f"{name}={value}")]
    spread = cli.json(*call, "--workers", 2, "--checkpoints", "kept")
    assert valued == []
    assert [e["policy"] for e in spread["results"]] == [f"run/step_{k}.py:policy" for k in (9, 10)]
    assert numbers(spread) == numbers(cli.json(*call))
    assert spread["best"]["policy"] == spread["ranking"][0]

    valued.clear()
    write(9, 0.3), write(11, 0.7)  # The first changes in its weights alone.
    resumed = cli.json(*call, "--checkpoints", "kept")
    assert valued == ["run/step_9.py:policy", "run/step_11.py:policy"]
    assert resumed["results"][1] == spread["results"][1]
    assert numbers(resumed) == numbers(cli.json(*call))


@pytest.mark.parametrize(
    "change",
    [
        {"policy": {"p": WORLD.policy(0.21)}},
        {"logs": LOGS | {"rewards": LOGS["rewards"] + (np.arange(len(LOGS["rewards"])) == 7)}},
        {"discount": 0.8},
        {"horizon": 5},
        {"seed": 1},
        {"starts": np.arange(3)},
        {"method": "lstd"},
        {"settings": {"ridge": 2}},
        {"history": 0},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_stored_policy_is_used_until_anything_changes(change, tmp_path, valued):
    call = {"logs": LOGS, "policy": {"p": WORLD.policy(0.2)}, "discount": 0.9}
    first, again = (ivope.evaluate(**call, checkpoints=tmp_path) for _ in range(2))
    assert (valued, again.to_dict()) == (["p"], first.to_dict())
    assert (again[0].function([0, 1]) == first[0].function([0, 1])).all()
    ivope.evaluate(**call | change, checkpoints=tmp_path)
    assert valued == ["p", "p"]


def test_a_change_outside_the_sample_or_off_the_logged_states_is_seen(
    tmp_path, monkeypatch, valued
):
    def off_the_logs(x):
        return CART.policy()(x) + ~np.isin(x[:, :1], logged)

    logged = np.append(CART_LOGS["observations"], CART_LOGS["next_observations"])
    options = {"discount": 0.9, "checkpoints": tmp_path}
    plain = {"method": "lstd", "checks": False, "settings": {"size": 10}}
    for policy in (CART.policy(), CART.policy(), off_the_logs):
        ivope.evaluate(CART_LOGS, {"cart": policy}, **options, **plain)
    assert valued == ["cart"] * 2

    monkeypatch.setattr(pieces, "PIECE_ROWS", 1000)
    for row in (-1, -1, 100, 4000, 7000):
        rewards = LOGS["rewards"] + (np.arange(len(LOGS["rewards"])) == row)
        ivope.evaluate(LOGS | {"rewards": rewards}, {"large": WORLD.policy()}, **options)
    assert valued.count("large") == 4


def test_a_damaged_policy_is_refused(tmp_path):
    ivope.evaluate(LOGS, WORLD.policy(), discount=0.9, checkpoints=tmp_path)
    (weights,) = tmp_path.rglob("weights-*")
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ivope.InputError, match=r"damaged.*delete"):
        ivope.evaluate(LOGS, WORLD.policy(), discount=0.9, checkpoints=tmp_path)


def test_the_logs_are_sent_once_and_a_policy_that_cannot_be_is_valued_here(client, monkeypatch):
    lock, sent, pack = threading.Lock(), [], workers._packed

    def locked(states):
        with lock:
            return WORLD.policy(0.5)(states)

    monkeypatch.setattr(workers, "_packed", lambda value: sent.append(type(value)) or pack(value))
    policies = {"a": WORLD.policy(0.2), "locked": locked, "b": WORLD.policy(), "c": WORLD.policy(0)}
    with pytest.warns(RuntimeWarning, match="couldn't value 1 of the policies.*locked"):
        spread = ivope.evaluate(LOGS, policies, discount=0.9, client=client)
    assert sent.count(Job) == 1
    assert numbers(spread) == numbers(ivope.evaluate(LOGS, policies, discount=0.9))


def test_a_policy_that_fails_late_on_a_worker_is_refused_by_name(client):
    def fragile(states):
        assert len(states) <= 2048, "too many"
        return WORLD.policy()(states)

    policies = {"fine": WORLD.policy(), "fragile": fragile}
    with pytest.warns(RuntimeWarning), pytest.raises(ivope.InputError, match=r"fragile.*too many"):
        ivope.evaluate(LOGS, policies, discount=0.9, client=client)
