"""Turns scikit-learn's data sets into bandit logs with OBP, and runs its estimators on them.

It needs `obp` and `scikit-learn`, and not ivope. See bandits.py.
"""

import json
import sys
from pathlib import Path

import numpy as np
from obp import ope
from obp.dataset import MultiClassToBanditReduction
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

DATA = ("digits", "breast_cancer", "wine", "iris")
LAMBDAS = [1.0, 10.0, 100.0, 1000.0, np.inf]


def bandit(name: str, seed: int) -> tuple[dict, np.ndarray, float]:
    """The logs, the policy and its value. Both policies mix a classifier with uniform choices."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    logger = LogisticRegression(max_iter=1000)
    data = MultiClassToBanditReduction(scale(x), y, base_classifier_b=logger, alpha_b=0.6)
    data.split_train_eval(eval_size=0.7, random_state=seed)
    logs = data.obtain_batch_bandit_feedback(random_state=seed)
    forest = RandomForestClassifier(10, max_depth=6, random_state=seed)
    policy = data.obtain_action_dist_by_eval_policy(base_classifier_e=forest, alpha_e=0.9)
    return logs, policy, float(data.calc_ground_truth_policy_value(policy))


def estimates(logs: dict, policy: np.ndarray, seed: int) -> dict[str, float]:
    given = {key: logs[key] for key in ("reward", "action", "pscore")} | {"action_dist": policy}
    weighted = (ope.InverseProbabilityWeighting(), ope.SelfNormalizedInverseProbabilityWeighting())
    found = {each.estimator_name: each.estimate_policy_value(**given) for each in weighted}
    models = {
        "logistic": LogisticRegression(max_iter=1000),
        "forest": RandomForestClassifier(30, min_samples_leaf=5, random_state=seed),
    }
    for label, model in models.items():
        rewards = ope.RegressionModel(model, policy.shape[1]).fit_predict(
            logs["context"], logs["action"], logs["reward"], n_folds=3, random_state=seed
        )
        for each in (
            ope.DirectMethod(),
            ope.DoublyRobust(),
            ope.SelfNormalizedDoublyRobust(),
            ope.SwitchDoublyRobustTuning(lambdas=LAMBDAS),
            ope.DoublyRobustWithShrinkageTuning(lambdas=LAMBDAS),
        ):
            value = each.estimate_policy_value(**given, estimated_rewards_by_reg_model=rewards)
            found[f"{each.estimator_name}, {label}"] = value
    return {name: float(value) for name, value in found.items()}


def main(folder: Path, first_seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    runs: dict[str, list[dict]] = {name: [] for name in DATA}
    for name in DATA:
        for seed in range(first_seed, first_seed + 20):
            logs, policy, truth = bandit(name, seed)
            file, columns = (
                f"{name}_{seed}.npz",
                {k: logs[k] for k in ("reward", "action", "pscore")},
            )
            np.savez(folder / file, x=logs["context"], pi=policy[:, :, 0], **columns)
            values = estimates(logs, policy, seed)
            runs[name].append({"file": file, "truth": truth, "values": values})
    (folder / "obp.json").write_text(json.dumps(runs), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
