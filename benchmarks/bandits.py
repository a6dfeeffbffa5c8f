"""Errors on classification data turned into bandit logs, beside Open Bandit Pipeline.

    OBP_PYTHON benchmarks/obp_bandits.py DIR    # Writes the logs, and OBP's estimates.
    python benchmarks/bandits.py DIR

The first runs in an environment of its own, since OBP pins old packages.
"""

import json
import sys
from pathlib import Path

import numpy as np

import ivope

METHODS = ("auto", "dr", "snips", "ips")


def estimates(path: Path) -> ivope.Evaluation:
    return ivope.evaluate_bandit(
        dict(np.load(path)), "columns:pi_*", outcome="reward", treatment="action",
        covariates="x_*", method=METHODS,
    )  # fmt: skip


def main(folder: Path) -> None:
    for name, runs in json.loads((folder / "obp.json").read_text(encoding="utf-8")).items():
        truth = np.array([run["truth"] for run in runs])
        results = [estimates(folder / run["file"]) for run in runs]
        values = {f"ivope {m}": [result[m].value for result in results] for m in METHODS}
        values |= {f"OBP {m}": [run["values"][m] for run in runs] for m in runs[0]["values"]}
        low, high = np.transpose([result["auto"].interval for result in results])
        print(f"{name}: auto covers {np.sum((low <= truth) & (truth <= high))} of {len(runs)}")
        for method, found in values.items():
            print(f"  {method:24}{np.sqrt(np.mean((found / truth - 1) ** 2)):.2%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
