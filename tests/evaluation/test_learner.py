"""What every method shares: one learner, seeds, restoring, settings and failures."""

from types import SimpleNamespace

import acme
import haiku as hk
import jax
import pytest
from acme.utils import counting, loggers

import ivope
from ivope.methods.parts.base import NeuralMethod
from ivope.methods.registry import BELLMAN_METHODS
from tests.marks import slow
from tests.worlds import Cart, Finite

WORLD = Finite()
LOGS = WORLD.logs()


def learner(method="fqe", **options):
    return ivope.make_learner(LOGS, WORLD.policy(), discount=0.9, method=method, **options)


def evaluate(**options):
    return ivope.evaluate(LOGS, WORLD.policy(), discount=0.9, **options)


@pytest.mark.parametrize(
    "method", [name if name in ("lstd", "kiv") else slow(name) for name in BELLMAN_METHODS]
)
def test_a_seed_repeats_and_a_restored_run_matches_an_unbroken_one(method):
    world, trained = Cart(), isinstance(BELLMAN_METHODS[method], NeuralMethod)
    settings = {"steps": 100, "widths": (16,)} if trained else {"size": 30}
    settings |= {"model_steps": 100} if method == "deepiv" else {}

    def make(seed):
        return ivope.make_learner(
            world.logs(40),
            world.policy(),
            discount=0.9,
            method=method,
            settings=settings,
            seed=seed,
        )

    unbroken, broken, restored, other = make(1), make(1), make(1), make(2)
    broken.run(27 if method == "deepiv" else 7)
    restored.restore(broken.save())
    assert restored.done != trained
    for each in (unbroken, restored, other):
        each.run()
    assert unbroken.value() == restored.value() != other.value()


@pytest.mark.parametrize("wrap", [lambda batch: batch, lambda batch: SimpleNamespace(data=batch)])
def test_it_learns_from_any_iterator_and_reports_to_acme(wrap):
    batches = map(wrap, ivope.transitions(ivope.load_logs(LOGS), batch_size=64))
    counter, logger = counting.Counter(), loggers.InMemoryLogger()
    made = learner(iterator=batches, settings={"steps": 2000}, counter=counter, logger=logger)
    assert isinstance(made, acme.Learner)
    made.run()
    assert made.value() == pytest.approx(WORLD.value(), rel=0.03)
    assert counter.get_counts() == {"steps": 2000}
    assert logger.data[-1]["steps"] == 2000
    assert logger.data[-1]["loss"] > 0


def test_an_iterator_of_something_else_is_refused():
    with pytest.raises(ivope.InputError, match="Transition"):
        learner(iterator=[(1, 2)]).step()


def test_n_step_batches_are_refused():
    batches = ivope.transitions(ivope.load_logs(LOGS))
    with pytest.raises(ivope.InputError, match=r"discount of 0\.81.*n_step=1"):
        learner(iterator=(b._replace(discount=0.9**2 * b.discount) for b in batches)).step()


def test_a_fit_resumes_from_its_checkpoint_after_ctrl_c(tmp_path):
    def interrupt(label, share):
        if share > 0.5:
            raise KeyboardInterrupt

    options = {"method": "fqe", "settings": {"steps": 2000}, "checks": False}
    with pytest.raises(KeyboardInterrupt):
        evaluate(checkpoints=tmp_path, progress=interrupt, **options)
    shares = []
    resumed = evaluate(checkpoints=tmp_path, progress=lambda _, x: shares.append(x), **options)
    assert min(shares) > 0.5
    assert resumed.value == evaluate(**options).value


@pytest.mark.slow
def test_a_users_network_is_trained_and_saved(tmp_path):
    def network(observations):
        return jax.nn.tanh(hk.Linear(24)(observations))

    result = evaluate(method="fqe", settings={"network": network, "steps": 2000})
    assert result.value == pytest.approx(WORLD.value(), rel=0.03)
    result.save(tmp_path / "saved")
    with pytest.raises(ivope.InputError, match="network="):
        ivope.load_result(tmp_path / "saved")[0].function([0])
    loaded = ivope.load_result(tmp_path / "saved", network=network)
    assert (loaded[0].function([0, 1]) == result[0].function([0, 1])).all()


def test_a_grid_is_settled_on_held_out_episodes():
    world, grid = Cart(), {"degree": [1, 2]}
    options = {"method": "lstd", "settings": {"features": "polynomial"}, "checks": False}
    result = ivope.evaluate(world.logs(), world.policy(), discount=0.9, grid=grid, **options)
    assert result[0].settings["degree"] == 2
    assert [point["degree"] for point in result[0].diagnostics["grid"]] == [1, 2]


@pytest.mark.slow
def test_a_diverged_game_is_reported_and_the_other_methods_go_on():
    settings = {"agmm.learning_rate": 1e25, "agmm.steps": 100}
    failed, fine = evaluate(method=["agmm", "lstd"], settings=settings)
    assert (failed.value, failed.warnings[0].code) == (None, "fit_failed")
    assert "diverged" in failed.error
    assert fine.value == pytest.approx(WORLD.value(), rel=0.03)
    with pytest.raises(ivope.FitError, match="diverged"):
        evaluate(method="agmm", settings=settings)
