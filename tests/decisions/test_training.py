"""Checkpoints as they come, and from a folder through the user's loader."""

from pathlib import Path

import numpy as np
import pytest

import ivope
from tests.marks import slow
from tests.test_docs import ROOT, examples
from tests.worlds import Cart, Finite

WORLD = Finite()
LOGS = WORLD.logs(200)


def test_each_checkpoint_gets_what_evaluate_would_give_it():
    evaluator, table = ivope.Evaluator(LOGS, discount=0.9, margin=0.1), WORLD.table(0.0)
    for step, greed in ((100, 0.2), (200, 0.9)):
        table[:] = WORLD.table(greed)  # As training changes a policy in place.
        assert evaluator(lambda s: table[s], step).value == pytest.approx(
            WORLD.value(greed), rel=0.06
        )
    run = {"checkpoint 100": WORLD.policy(0.2), "checkpoint 200": WORLD.policy(0.9)}
    together, result = ivope.evaluate(LOGS, run, discount=0.9, margin=0.1), evaluator.result()
    assert [x.interval for x in result] == [x.interval for x in together]
    assert result.decision == together.decision
    assert result.decision["policy"] == "checkpoint 200"


@slow
def test_the_logs_models_are_fitted_once():
    world, heard = Cart(), []
    evaluator = ivope.Evaluator(
        world.logs(60), discount=0.9, effort="quick", progress=lambda label, _: heard.append(label)
    )
    evaluator(world.policy(0.5))
    first, heard[:] = set(heard), []
    evaluator(world.policy(1.0))
    assert {label.partition(": ")[2] for label in first - set(heard)} >= {"models", "logger's Q"}


def test_the_manuals_evaluator_serves_d3rlpy():
    class Algorithm:
        """As d3rlpy's: it can't be called, and `predict` gives greedy actions."""

        def fit(self, dataset, evaluators):
            return {name: each(self, dataset) for name, each in evaluators.items()}

        def predict(self, x):
            return WORLD.best.argmax(1)[x]

    names = {"evaluator": ivope.Evaluator(LOGS, discount=0.9)}
    exec(examples(ROOT / "docs/guides/training.md")[1], names)
    metrics = Algorithm().fit(None, evaluators={"ivope": names["estimated_value"]})
    assert metrics["ivope"] == pytest.approx(WORLD.value(1.0), rel=0.06)


def test_an_evaluator_refuses_what_evaluate_does():
    with pytest.raises(ivope.InputError, match="discount"):
        ivope.Evaluator(LOGS, discont=0.9)
    with pytest.raises(ivope.InputError, match="No policy"):
        ivope.Evaluator(LOGS, discount=0.9).result()


def test_a_loader_opens_a_trainers_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    for step, greed in ((900, 0.1), (1000, 0.9)):
        np.savetxt(f"run/model_{step}.d3", WORLD.table(greed))
    Path("run/params.json").write_text("{}")
    Path("load.py").write_text(
        "import numpy as np\n\ndef load(path):\n    print('loading')\n"
        "    table = np.loadtxt(path)\n    return lambda s: table[s]\n"
    )
    np.savez("logs.npz", **LOGS)
    command = ["evaluate", "logs.npz", "--discount", 0.9, "--policy"]
    found = cli.json(*command, "run", "--loader", "load.py:load")
    assert [x["policy"] for x in found["results"]] == ["run/model_900.d3", "run/model_1000.d3"]
    assert found["decision"]["policy"] == "run/model_1000.d3"
    assert "--loader" in cli(*command, "run/model_900.d3").stderr
    assert "params.json" in cli(*command, "run/*", "--loader", "load.py:load").stderr
    assert "no checkpoint" in cli(*command, "run/*.zip", "--loader", "load.py:load").stderr
