"""Networks that start on the host and run side by side, and the optimiser that trains them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ivope.core.compiling import compiled
from ivope.core.ensembles import members_outputs, stacked, unstacked
from ivope.core.networks import Network
from ivope.core.rows import Part, Rows, Space, point_query
from ivope.methods.parts.base import Plan, Stage
from ivope.methods.parts.descent import schedule
from ivope.methods.parts.soap import Soap, soap
from ivope.training.learner import Learner, Resident

SPACE = Space((Part("s", "vector", (6,)), Part("kind", "category", (40,))))


@pytest.mark.parametrize("normalise", [True, False])
def test_first_weights_drawn_on_the_host_are_like_haikus(normalise):
    network = Network(SPACE, (64, 64), 50, head_scale=0.3, normalise=normalise)
    ours, theirs = network.init(np.random.default_rng(0)), jax.jit(network.init)(jax.random.key(0))
    assert jax.tree.map(np.shape, ours) == jax.tree.map(np.shape, theirs)
    spreads = [[float(np.std(x)) for x in jax.tree.leaves(each)] for each in (ours, theirs)]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.3)


def test_each_run_of_rows_goes_to_its_own_network():
    rng, network = np.random.default_rng(0), Network(SPACE, (8,), 2, head_scale=1)
    each, sizes = [network.init(rng) for _ in range(4)], np.array([1030, 0, 3, 128])
    inputs = rng.standard_normal((1161, 6), np.float32), rng.integers(40, size=1161)
    everywhere = np.array([jax.jit(network.apply)(params, inputs)[1] for params in each])
    wanted = everywhere[np.arange(4).repeat(sizes), np.arange(1161)]
    assert members_outputs(network, stacked(each), sizes, inputs) == pytest.approx(wanted, abs=1e-5)


def test_products_are_compiled_in_full_precision():
    assert "HIGHEST" in compiled(jnp.matmul).lower(np.eye(2), np.eye(2)).as_text()


@dataclass(frozen=True)
class Line:
    def init(self, rng):
        return {"line": {"w": np.zeros((2, 1), np.float32), "b": np.zeros(1, np.float32)}}

    def loss(self, params, state, rows):
        fitted = rows.noisy.points()[0] @ params["line"]["w"] + params["line"]["b"]
        return jnp.mean((fitted[:, 0] - rows.outcome) ** 2)


def test_soap_tells_close_inputs_apart_on_each_pool_where_adam_cannot():
    rng, slopes = np.random.default_rng(0), np.array([[2.0, -1.0], [-1.0, 0.5]])
    x = (rng.normal(size=(2000, 1)) + 0.04 * rng.normal(size=(2000, 2))).astype(np.float32)
    rows = Rows((x * slopes.repeat(1000, 0)).sum(1), None, point_query(x), point_query(x))

    def error(rotates):
        stage = Stage("line", Soap(Line(), 0.01, 1500, rotates=rotates), 1500, 64, on_host=True)
        pools = np.arange(1000), np.arange(1000, 2000)
        learner = Learner(Plan((stage,), lambda stages: stages[0][-1]), Resident(rows, pools))
        learner.run()
        return np.abs([p["line"]["w"][:, 0] for p in unstacked(learner.fit())] - slopes).max()

    assert error(True) < 0.01 < 0.1 < error(False)


def test_soap_without_rotations_is_optaxs_adamw():
    def descend(optimizer):
        params = {"w": jnp.ones((3, 2)), "b": jnp.arange(2.0)}
        state, update = optimizer.init(params), jax.jit(optimizer.update)
        for step in range(30):
            gradient = jax.tree.map(lambda x, step=step: jnp.sin(3 * x + step), params)
            updates, state = update(gradient, state, params)
            params = optax.apply_updates(params, updates)
        return np.vstack([params["w"], params["b"]])

    ours = optax.chain(optax.clip(0.9), soap(0.1, 40, 0.2, rotates=False))
    adamw = optax.adamw(schedule(0.1, 40), b2=0.99, eps=1e-12, weight_decay=0.2)
    assert descend(ours) == pytest.approx(descend(optax.chain(optax.clip(0.9), adamw)), abs=1e-5)


def test_soap_of_any_length_and_rate_shares_a_compilation():
    rows = Rows(np.ones(4), None, *[point_query(np.ones((4, 2)))] * 2)
    short, long = Soap(Line(), 0.1, 10), Soap(Line(), 0.2, 999)
    programs = {jax.jit(s.update).lower(s.init(0), rows).as_text() for s in (short, long)}
    assert len({short, long}) == len(programs) == 1


def test_soaps_state_is_laid_out_as_in_stored_checkpoints():
    leaves = jax.tree.leaves(Soap(Line(), 0.5, 7).init(np.zeros(2, np.uint32)))
    moments = [(3, 1), (3, 1), (3, 3), (3, 3)]
    assert [x.shape for x in leaves] == [(1,), (2, 1), *moments, (), (), (), (2,), ()]
    assert [leaves[5].trace(), *leaves[6:9]] == [3, 0, 0.5, 7]
