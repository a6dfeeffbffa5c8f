"""The neural instrumental variable methods, as they are sized and closed on tables."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ivope.core.features import DenseFeatures
from ivope.core.networks import Network, Neural, Params
from ivope.core.products import Product, Projected
from ivope.core.rows import Space
from ivope.core.smoothing import conditional_mean
from ivope.methods.adversarial import AGMM, ASEM, DeepGMM
from ivope.methods.deepiv import DeepIV
from ivope.methods.dfiv import DFIV, TwoStageLoss
from ivope.methods.parts.base import Fit, NeuralMethod, Plan, Snapshots, Stage
from ivope.methods.parts.descent import Descent
from ivope.methods.parts.evidence import settle, with_linear
from ivope.problems.problem import Problem, Split
from ivope.problems.tables import TableProblem

_SAMPLE_ROWS = 10_000


def table_steps(problem: Problem, usual: int) -> int:
    """Scales a number of updates that suits 5,000 rows, on a ladder that spares compilations."""
    rung = round(math.log2(np.clip(len(problem) / 5000, 1 / 16, 16)) / 2)
    return 100 * math.ceil(usual * 2**rung / 100)


def outputs_of(network: Network, params: Params) -> Projected:
    """A trained network's outputs, as features."""
    weights = network.function(params, np.eye(network.outputs)).theta
    return Projected(Neural(network, params), weights.reshape(network.outputs, -1).T)


def factor_spaces(problem: TableProblem) -> tuple[Space, Space]:
    """The parts of X that Z shares, and the others."""
    return Space(problem.x.parts[: problem.shared]), Space(problem.x.parts[problem.shared :])


@dataclass(frozen=True, kw_only=True)
class _Plain(NeuralMethod):
    """Leaves out normalisation, which only Bellman targets need, and which flattens a curve."""

    def build(self, space: Space, outputs: int = 1, head_scale: float = 0.0) -> Network:
        return replace(super().build(space, outputs, head_scale), normalise=False)


@dataclass(frozen=True, kw_only=True)
class TableDFIV(DFIV, _Plain):
    """DFIV in which features of the covariates, which need no stage 1, multiply the others.

    Attributes:
        weight_decay: AdamW's.
    """

    batch_size: int = 1024
    learning_rate: float = 3e-3
    features: int = 8
    instrument_features: int = 16
    weight_decay: float = 0.1

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan:
        assert isinstance(problem, TableProblem)
        shared, own = factor_spaces(problem)
        value = self.build(own, self.features, head_scale=1.0)
        context = Network(shared, self.widths, self.features, head_scale=1.0)
        instrument = Network(
            problem.z, self.instrument_widths, self.instrument_features, head_scale=1.0
        )
        ridges = self.stage1_ridge, self.stage2_ridge
        loss = TwoStageLoss(value, instrument, *ridges, context if problem.shared else None)
        steps = self.steps or table_steps(problem, 1000)

        def finalize(stages: tuple[Snapshots, ...]) -> Fit:
            params, rows = stages[0][-1], problem.sample(_SAMPLE_ROWS, seed).rows
            x: DenseFeatures = outputs_of(value, params["value"])
            hidden = Neural(instrument, params["instrument"])
            targets = x.expand(rows.noisy.points()[problem.shared :])
            z: DenseFeatures = conditional_mean(hidden, rows.instrument.points(), targets)
            if problem.shared:
                known = outputs_of(context, params["context"])
                x, z = Product(problem.x, known, x), Product(problem.z, known, z)
            z = with_linear(problem.instruments, z)
            return settle(problem, [with_linear(problem.regressors, x)], z).fit

        descent = Descent(loss, self.learning_rate, steps, self.weight_decay)
        return Plan((Stage("features", descent, steps, max(2, self.batch_size)),), finalize)


@dataclass(frozen=True, kw_only=True)
class DFPV(TableDFIV):
    """Deep feature proxy variables (Xu, Kanagawa and Gretton, 2021): DFIV, with the bridge as f."""

    name: ClassVar[str] = "dfpv"


@dataclass(frozen=True, kw_only=True)
class TableDeepIV(DeepIV, _Plain):
    model_widths: tuple[int, ...] = (64, 64)
    draws: int = 4
    weight_decay: float = 0.04

    def plan(self, problem: Problem, split: Split, seed: int) -> Plan:
        sized = replace(
            self,
            steps=self.steps or table_steps(problem, 3000),
            model_steps=self.model_steps or table_steps(problem, 2000),
        )
        return DeepIV.plan(sized, problem, split, seed)


@dataclass(frozen=True, kw_only=True)
class _TableGame(_Plain):
    def budget(self, problem: Problem, usual: int) -> int:
        return self.steps or table_steps(problem, 4000)


@dataclass(frozen=True, kw_only=True)
class TableDeepGMM(DeepGMM, _TableGame):
    pass


@dataclass(frozen=True, kw_only=True)
class TableAGMM(AGMM, _TableGame):
    pass


@dataclass(frozen=True, kw_only=True)
class TableASEM(ASEM, _TableGame):
    pass
