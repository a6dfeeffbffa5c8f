"""The methods that serve each problem, by name, with the defaults that suit it."""

from typing import TypeVar

from ivope.methods.adversarial import AGMM, ASEM, DeepGMM
from ivope.methods.cevae import CEVAE
from ivope.methods.dbrm import DBRM
from ivope.methods.deepiv import DeepIV
from ivope.methods.dfiv import DFIV
from ivope.methods.dfqe import DFQE
from ivope.methods.fqe import FQE
from ivope.methods.kiv import KIV
from ivope.methods.kpv import KPV
from ivope.methods.lstd import LSTD
from ivope.methods.mwl import MWL
from ivope.methods.nmmr import NMMR
from ivope.methods.parts.base import Method
from ivope.methods.parts.kernels import STAGE1_RIDGE
from ivope.methods.parts.landmarks import LANDMARKS
from ivope.methods.pmmr import PMMR
from ivope.methods.regression import KernelRegression, Naive, NeuralRegression
from ivope.methods.two_sls import TwoSLS
from ivope.problems.bellman import Bellman
from ivope.problems.problem import Problem
from ivope.problems.tables import TableProblem

_Served = TypeVar("_Served", bound=Problem)


def _named(*methods: Method[_Served]) -> dict[str, Method[_Served]]:
    return {method.name: method for method in methods}


BELLMAN_METHODS: dict[str, Method[Bellman]] = _named(
    LSTD(stage1_ridge=STAGE1_RIDGE),
    KIV(stage1_ridge=STAGE1_RIDGE),
    DFIV(),
    DeepIV(),
    DeepGMM(),
    AGMM(),
    ASEM(),
    MWL(),
    FQE(),
    DFQE(),
    DBRM(),
)

# These serve the bridge too. The others need Z to be the state and action.
BRIDGE_METHODS = ("lstd", "kiv", "dfiv", "deepgmm", "agmm", "asem")

_DFIV = DFIV(
    batch_size=1024, learning_rate=3e-3, features=8, instrument_features=16, weight_decay=0.1
)
_ADJUSTMENT = _named(KernelRegression(size=LANDMARKS), NeuralRegression(), Naive())

# By what identifies the effect.
TABLE_METHODS: dict[str, dict[str, Method[TableProblem]]] = {
    "instruments": _named(
        TwoSLS(),
        KIV(size=LANDMARKS),
        _DFIV,
        DeepIV(model_widths=(64, 64), draws=4, weight_decay=0.04),
        DeepGMM(),
        AGMM(),
        ASEM(),
        Naive(),
    ),
    "proxies": _named(
        TwoSLS(),
        KPV(size=LANDMARKS),
        PMMR(size=LANDMARKS),
        # Deep feature proxy variables (Xu, Kanagawa and Gretton, 2021) is DFIV on the bridge.
        _DFIV.changed(name="dfpv"),
        NMMR(),
        CEVAE(),
        Naive(),
    ),
    "covariates": {"linear": TwoSLS(name="linear"), **_ADJUSTMENT},
    "mediators": _ADJUSTMENT,
}
