"""The ways of giving a policy: files, modules, ONNX, Acme actors and Haiku functions."""

import sys
from types import SimpleNamespace

import acme
import haiku as hk
import jax
import numpy as np
import onnx
import pytest
from scipy.special import softmax

from ivope.data import bind_policy, haiku_policy, load_logs
from ivope.data.policies.replay import Visits, replay
from ivope.errors import InputError
from tests.data.samples import codes, episode, random_episodes

EPISODES = random_episodes(0)
LOGS = load_logs(EPISODES)
WEIGHTS = np.array([[1, -2, 0.5], [0, 1, -1]], np.float32)
EXPECTED = softmax(LOGS.observations @ WEIGHTS, axis=1)


def probabilities(policy, logs=LOGS):
    return bind_policy(policy, logs).probabilities(logs.observations, np.random.default_rng(0))


def test_each_file_imports_its_own_siblings(tmp_path):
    for action in (0, 1):
        folder = tmp_path / str(action)
        folder.mkdir()
        (folder / "settings.py").write_text(f"ACTION = {action}")
        (folder / "policy.py").write_text(
            "def policy(seen):\n    import settings\n    return [settings.ACTION] * len(seen)"
        )
    path = list(sys.path)
    for action in (0, 1):
        assert probabilities(f"{tmp_path}/{action}/policy.py:policy")[:, action].all()
    assert (sys.path, "settings" in sys.modules) == (path, False)


def test_a_module_and_a_dotted_name(tmp_path, monkeypatch):
    (tmp_path / "my_agents.py").write_text(
        "class Agent:\n"
        "    def act(self, seen, rng):\n"
        "        return rng.integers(2, 3, len(seen))\n"
        "agent = Agent()"
    )
    monkeypatch.chdir(tmp_path)
    assert probabilities("my_agents:agent.act")[:, 2].all()


@pytest.mark.parametrize(
    ("spec", "source", "message"),
    [
        ("absent.py:policy", "", "absent.py does not exist"),
        ("absent_module:policy", "", "No module named 'absent_module'"),
        ("p.py", "", "FILE.py:NAME"),
        ("p.py:policy", "def act(seen): ...", "defines no `policy`.*act"),
        ("p.py:policy", "def policy(", "SyntaxError"),
        ("p.py:policy", "raise SystemExit(0)", "SystemExit"),
        ("model.pkl", "", "pickled"),
        ("absent.onnx", "", "absent.onnx does not exist"),
    ],
)
def test_policies_that_cannot_be_loaded(spec, source, message, tmp_path, monkeypatch):
    (tmp_path / "p.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        bind_policy(spec, LOGS)


def test_an_acme_actor():
    class Greedy(acme.Actor):
        def select_action(self, observation):
            return np.argmax(observation @ WEIGHTS)

        def observe_first(self, timestep): ...
        def observe(self, action, next_timestep): ...
        def update(self, wait=False): ...

    np.testing.assert_array_equal(probabilities(Greedy()), np.eye(3)[EXPECTED.argmax(axis=1)])


def network(observations):
    return jax.nn.softmax(hk.Linear(3, with_bias=False)(observations))


PARAMS = {"linear": {"w": WEIGHTS}}


@pytest.mark.parametrize("keyless", [False, True])
@pytest.mark.parametrize("transform", [hk.transform, hk.transform_with_state])
def test_a_transformed_haiku_function(transform, keyless):
    transformed = hk.without_apply_rng(transform(network)) if keyless else transform(network)
    np.testing.assert_allclose(probabilities((transformed, PARAMS)), EXPECTED, atol=1e-6)
    assert not bind_policy((transformed, PARAMS), LOGS).stochastic


def test_a_haiku_function_that_draws():
    def draw(observations):
        return jax.random.categorical(hk.next_rng_key(), 0 * network(observations))

    policy = haiku_policy(draw, PARAMS)
    assert bind_policy(policy, LOGS).stochastic
    assert probabilities(policy).any(axis=0).all()
    np.testing.assert_array_equal(probabilities(policy), probabilities(policy))


def export(path, inputs="float[n, 2] x", outputs="float[n, 3] y", before=""):
    """softmax(x @ WEIGHTS)."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 17]>
        policy ({inputs}) => ({outputs}) <float[2, 3] w = {{1, -2, 0.5, 0, 1, -1}}> {{
            {before}
            logits = MatMul(x, w)
            y = Softmax(logits)
        }}""")
    onnx.save(model, path)
    return str(path)


@pytest.mark.parametrize("batch", ["n, ", "1, ", "5, ", ""])
def test_onnx_with_any_batch_axis(batch, tmp_path):
    path = export(tmp_path / "p.onnx", f"float[{batch}2] x", f"float[{batch}3] y")
    doubles = load_logs([e | {"observations": e["observations"].astype(float)} for e in EPISODES])
    np.testing.assert_allclose(probabilities(path, doubles), EXPECTED, atol=1e-6)


def test_onnx_inputs_go_by_name(tmp_path):
    parts = [{"a": e["observations"][:, 1], "b": e["observations"][:, 0]} for e in EPISODES]
    logs = load_logs([e | {"observations": p} for e, p in zip(EPISODES, parts, strict=True)])
    joined = "x = Concat<axis = 1>(b, a)"
    path = export(tmp_path / "p.onnx", "float[n, 1] b, float[n, 1] a", before=joined)
    np.testing.assert_allclose(probabilities(path, logs), EXPECTED, atol=1e-6)
    with pytest.raises(InputError, match="takes the inputs x"):
        bind_policy(export(tmp_path / "flat.onnx"), logs)


def test_onnx_with_several_outputs(tmp_path):
    path = export(tmp_path / "p.onnx", outputs="float[n, 3] logits, float[n, 3] y")
    with pytest.raises(InputError, match="outputs are: logits, y"):
        bind_policy(path, LOGS)
    with pytest.raises(InputError, match="softmax"):
        bind_policy(f"{path}:logits", LOGS)
    np.testing.assert_allclose(probabilities(f"{path}:y"), EXPECTED, atol=1e-6)


def test_rllibs_onnx_export(tmp_path):
    inputs, state = "float[n, 2] obs, double[m] state_ins", "state_outs = Identity(state_ins)"
    before = f"x = Identity(obs) output = MatMul(x, w) {state}"
    path = export(tmp_path / "p.onnx", inputs, "float[n, 3] output, double[m] state_outs", before)
    with pytest.raises(InputError, match=r"p\.onnx:softmax for logits"):
        bind_policy(path, LOGS)
    np.testing.assert_allclose(probabilities(f"{path}:softmax"), EXPECTED, atol=1e-6)
    assert (probabilities(f"{path}:output:argmax").argmax(1) == EXPECTED.argmax(1)).all()
    continuous = load_logs(EPISODES, action_type="continuous")
    means = bind_policy(f"{path}:mean", continuous).sample(LOGS.observations, None)
    np.testing.assert_allclose(means, LOGS.observations @ WEIGHTS[:, :1], atol=1e-6)
    export(path, inputs, "float[n, 3] y, double[m] state_outs", before)
    np.testing.assert_allclose(probabilities(path), EXPECTED, atol=1e-6)
    export(path, "float[n, 2] x, float[n, 8] state_ins")
    with pytest.raises(InputError, match="recurrent"):
        bind_policy(path, LOGS)


def rllib_export(path, body, width):
    inputs = "float[n, 2] obs, double[m] state_ins"
    outputs = f"float[n, {width}] output, double[m] state_outs"
    return export(
        path, inputs, outputs, f"x = Identity(obs) {body} state_outs = Identity(state_ins)"
    )


def test_rllibs_means_need_the_tasks_bounds(tmp_path):
    path = rllib_export(tmp_path / "p.onnx", "output = MatMul(x, w)", 3)
    logs = load_logs(EPISODES, action_type="continuous")
    assert "action_scale_unknown" in codes(bind_policy(f"{path}:mean", logs))
    assert "action_scale_unknown" not in codes(bind_policy(f"{path}:mean:none", logs))
    bound = bind_policy(f"{path}:mean:0,2", logs)
    seen = np.array([[-3, 0], [-0.5, 0], [0.25, 0], [2, 0]])
    assert (bound.sample(seen, None)[:, 0].tolist(), codes(bound)) == ([0, 0.5, 1.25, 2], [])


@pytest.mark.parametrize("head", ["", ":mean", ":argmax", ":output:softmax"])
def test_rllibs_export_of_sac_returns_the_observation(head, tmp_path):
    path = rllib_export(tmp_path / "p.onnx", "output = Identity(obs)", 2)
    with pytest.raises(InputError, match="the observation itself"):
        bind_policy(path + head, LOGS)


def test_rllibs_export_of_dqn_stops_at_a_hidden_layer(tmp_path):
    def with_layers(*names):
        model = onnx.load(path := rllib_export(tmp_path / "p.onnx", "output = MatMul(x, w)", 3))
        for name in names:
            model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, name))
        onnx.save(model, path)
        return path

    hidden, greedy = "_hidden_layers.0._model.0.weight", np.eye(3)[EXPECTED.argmax(1)]
    with pytest.raises(InputError, match="a hidden layer"):
        bind_policy(f"{with_layers(hidden)}:argmax", LOGS)
    assert (probabilities(f"{with_layers(hidden)}:output:argmax") == greedy).all()
    assert (
        probabilities(f"{with_layers(hidden, '_logits._model.0.weight')}:argmax") == greedy
    ).all()


class Baseline:
    """A model of Stable-Baselines3 for `Discrete` observations. It takes their parity."""

    observation_space = action_space = SimpleNamespace(shape=())

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        if observation.ndim != 1:
            raise ValueError("Unexpected observation shape")
        return observation.astype(int) % 2, state


class RecurrentBaseline(Baseline):
    """It takes the parity of their sum so far. Its states are (layers, environments, units)."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        total = (np.zeros((2, len(observation), 4)) if state is None else state[0]) + observation[
            :, None
        ]
        return total[0, :, 0].astype(int) % 2, (total, total)


NUMBERED = load_logs(
    [episode(np.c_[x], np.ones(len(x) - 1), True) for x in ([1, 2, 3, 0], [3, 1, 0])]
)


@pytest.mark.parametrize(
    ("model", "actions"), [(Baseline, [1, 0, 1, 1, 1]), (RecurrentBaseline, [1, 1, 0, 1, 0])]
)
def test_a_model_of_stable_baselines(model, actions):
    bound = bind_policy(model(), NUMBERED)
    assert bound.remembers == (model is RecurrentBaseline)
    assert replay(bound.function, Visits.of(NUMBERED), None)[0][:, 0].tolist() == actions


def test_a_model_of_stable_baselines_is_not_run_without_its_normaliser_or_masks():
    model = Baseline()
    model.rollout_buffer, model._last_original_obs = None, np.zeros(1)
    with pytest.raises(InputError, match="VecNormalize"):
        bind_policy(model, NUMBERED)
    model.get_vec_normalize_env = lambda: SimpleNamespace(normalize_obs=lambda seen: seen + 1)
    assert probabilities(model, NUMBERED).argmax(1).tolist() == [0, 1, 0, 0, 0]
    model.predict = lambda observation, episode_start=None, action_masks=None: None
    with pytest.raises(InputError, match="action_masks"):
        bind_policy(model, NUMBERED)


def test_a_truncated_onnx_file_and_a_missing_runtime(tmp_path, monkeypatch):
    path = tmp_path / "p.onnx"
    export(path)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match=r"p\.onnx can't be read"):
        bind_policy(path, LOGS)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match="pip install onnxruntime"):
        bind_policy(path, LOGS)
