"""Makes a case whose policies were trained offline, from the very logs that will value them.

CASE is a folder as benchmarks/dope.py reads it, whose case.json names a Gymnasium `environment`
with actions in [−1, 1]. The policies are TD3+BC (Fujimoto and Gu, 2021), from pure imitation to
next to none, each as it was halfway and at the end. The bold ones exploit their critic's errors.
"""

import itertools
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import jax
import jax.numpy as jnp
import numpy as np
import optax

import ivope
from ivope.methods.parts.soap import soap

BOLDNESS = (0.0, 2.5, 10.0, 50.0)  # TD3+BC's α: the weight of Q beside that of imitation.
STEPS, BATCH, WIDTH, ROLLOUTS = 10_000, 192, 64, 20


def _layers(rng: np.random.Generator, *sizes: int) -> list[dict[str, Any]]:
    return [
        {"w": rng.standard_normal((a, b), np.float32) / a**0.5, "b": np.zeros(b, np.float32)}
        for a, b in itertools.pairwise(sizes)
    ]


def _forward(layers: Any, x: Any) -> Any:
    for layer in layers[:-1]:
        x = x @ layer["w"] + layer["b"]
        x = (x / ((x**2).mean(1, keepdims=True) + 1e-5) ** 0.5).clip(min=0)
    return x @ layers[-1]["w"] + layers[-1]["b"]


def _train(steps: tuple[np.ndarray, ...], boldness: float, seed: int) -> Iterator[Any]:
    rng, optimizer = np.random.default_rng(seed), soap(2e-3, 2 * STEPS)
    states, actions = (x.shape[1] for x in steps[:2])

    def q(critics: Any, s: Any, a: Any) -> Any:
        return jnp.stack([30 * _forward(each, jnp.hstack([s, a]))[:, 0] for each in critics])

    def loss(params: Any, frozen: Any, batch: Any) -> Any:
        s, a, reward, after, going = batch
        later = q(frozen[1], after, jnp.tanh(_forward(frozen[0], after))).min(0)
        own = jnp.tanh(_forward(params[0], s))
        value = q(frozen[1][:1], s, own)
        gain = boldness * value.mean() / jax.lax.stop_gradient(jnp.abs(value).mean())
        missed = q(params[1], s, a) - reward - 0.99 * going * later
        return (missed**2).mean() + ((own - a) ** 2).mean() - gain

    def update(carry: Any, batch: Any) -> tuple[Any, None]:
        params, frozen, state = carry
        change, state = optimizer.update(jax.grad(loss)(params, frozen, batch), state, params)
        params = optax.apply_updates(params, change)
        return (params, optax.incremental_update(params, frozen, 0.03), state), None

    critics = [_layers(rng, states + actions, WIDTH, WIDTH, 1) for _ in range(2)]
    params = _layers(rng, states, WIDTH, WIDTH, actions), critics
    carry = params, params, optimizer.init(params)
    for _ in range(2):
        rows = rng.integers(len(steps[0]), size=(STEPS // 2, BATCH))
        carry = jax.lax.scan(update, carry, [x[rows] for x in steps])[0]
        yield jax.tree.map(lambda x: np.asarray(x).tolist(), carry[0][0])


def policies(folder: Path) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """The policies of a folder that `main` made."""
    centre, scale, actors = json.loads((folder / "actors.json").read_bytes())

    def policy(layers: Any) -> Callable[[np.ndarray], np.ndarray]:
        layers = [{name: np.array(x) for name, x in layer.items()} for layer in layers]
        return lambda x: np.tanh(_forward(layers, (x - centre) / scale))

    return {name: policy(layers) for name, layers in actors.items()}


@click.command(help=__doc__)
@click.argument("case", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--seed", default=0)
def main(case: Path, out: Path, seed: int) -> None:
    given, logs = json.loads((case / "case.json").read_bytes()), ivope.load_logs(case / "logs.npz")
    centre, scale = logs.observations.mean(0), logs.observations.std(0) + 1e-3
    before, after = ((x - centre) / scale for x in (logs.observations, logs.next_observations))
    steps = tuple(map(np.float32, (before, logs.actions, logs.rewards, after, ~logs.terminals)))
    actors = {
        f"alpha{boldness:.0f}_{stage}": actor
        for boldness in BOLDNESS
        for stage, actor in zip(("half", "end"), _train(steps, boldness, seed), strict=True)
    }
    out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(case / "logs.npz", out / "logs.npz")
    (out / "actors.json").write_text(json.dumps([centre.tolist(), scale.tolist(), actors]))
    (out / "policies.py").write_text(
        "from pathlib import Path\n\nfrom benchmarks.offline_policies import policies\n\n"
        "globals().update(policies(Path(__file__).parent))\n"
    )
    options = {"discount": given["discount"], "episodes": ROLLOUTS, "seed": seed}
    truths = {
        name: ivope.true_value(given["environment"], policy, **options)
        for name, policy in policies(out).items()
    }
    given |= {
        "logging_agents": [],
        "true_values": {name: truth[0] for name, truth in truths.items()},
        "true_value_stderrs": {name: truth[1] for name, truth in truths.items()},
    }
    (out / "case.json").write_text(json.dumps(given, indent=1))


if __name__ == "__main__":
    main()
