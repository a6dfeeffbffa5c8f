"""d3rlpy's FQE with its default settings, on a FILE.py:NAME beside logs.npz and case.json.

It runs in an environment of its own, which has d3rlpy and needs none of ivope's dependencies.
"""

import inspect
import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch

STEPS = 50_000


def main(file: str, name: str) -> None:
    folder = Path(file).parent
    discount = json.loads((folder / "case.json").read_bytes())["discount"]
    policy, rng = runpy.run_path(file)[name], np.random.default_rng(0)
    logs = dict(np.load(folder / "logs.npz"))
    shape, discrete = logs["observations"].shape[1:], logs["actions"].dtype.kind in "iu"
    flat = logs["observations"].reshape(len(logs["rewards"]), -1).astype(np.float32)
    ends = logs["terminals"].astype(bool), logs["timeouts"].astype(bool)
    data = d3rlpy.dataset.MDPDataset(
        flat, logs["actions"], logs["rewards"], ends[0], ends[1] & ~ends[0]
    )
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    draws = [rng] * (len(inspect.signature(policy).parameters) - 1)

    def act(observations: np.ndarray) -> np.ndarray:
        output = policy(observations.reshape(-1, *shape), *draws)
        if discrete and output.ndim == 2:
            return (output.cumsum(1)[:, :-1] < rng.random((len(output), 1))).sum(1)
        return output if discrete else output.astype(np.float32)

    # FQE takes only d3rlpy's own agents, so this stands in for one.
    def best_action(scaled: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(act(scaler.reverse_transform(scaled).numpy()))

    agent = SimpleNamespace(impl=SimpleNamespace(predict_best_action=best_action))
    d3rlpy.seed(0)
    config = d3rlpy.ope.FQEConfig(gamma=discount, observation_scaler=scaler)
    fqe = (d3rlpy.ope.DiscreteFQE if discrete else d3rlpy.ope.FQE)(agent, config, device="cpu:0")
    quiet = d3rlpy.logging.NoopAdapterFactory()
    fqe.fit(data, n_steps=STEPS, n_steps_per_epoch=STEPS, logger_adapter=quiet, show_progress=False)
    starts = np.repeat([episode.observations[0] for episode in data.episodes], 10, axis=0)
    value = float(fqe.predict_value(starts, act(starts)).mean())
    print(json.dumps({"results": [{"value": value}]}))


if __name__ == "__main__":
    main(*sys.argv[1].rsplit(":", 1))
