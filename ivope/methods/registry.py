"""The methods for logged episodes and for tables, by name."""

from ivope.methods.adversarial import AGMM, ASEM, DeepGMM
from ivope.methods.cevae import CEVAE
from ivope.methods.dbrm import DBRM
from ivope.methods.deepiv import DeepIV
from ivope.methods.dfiv import DFIV
from ivope.methods.dfqe import DFQE
from ivope.methods.fqe import FQE
from ivope.methods.kiv import KIV
from ivope.methods.lstd import LSTD
from ivope.methods.nmmr import NMMR
from ivope.methods.parts.base import Method
from ivope.methods.parts.table_kernels import KPV, PMMR, TableKIV
from ivope.methods.parts.table_networks import (
    DFPV,
    TableAGMM,
    TableASEM,
    TableDeepGMM,
    TableDeepIV,
    TableDFIV,
)
from ivope.methods.regression import KernelRegression, Naive, NeuralRegression
from ivope.methods.two_sls import TwoSLS

BELLMAN_METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (LSTD, KIV, DFIV, DeepIV, DeepGMM, AGMM, ASEM, FQE, DFQE, DBRM)
}

_INSTRUMENTS = (TwoSLS, TableKIV, TableDFIV, TableDeepIV, TableDeepGMM, TableAGMM, TableASEM, Naive)
_PROXIES = (TwoSLS, KPV, PMMR, DFPV, NMMR, CEVAE, Naive)
_ADJUSTMENT = (KernelRegression, NeuralRegression, Naive)

# By what identifies the effect.
TABLE_METHODS: dict[str, dict[str, type[Method]]] = {
    design: {method.name: method for method in methods}
    for design, methods in (
        ("instruments", _INSTRUMENTS),
        ("proxies", _PROXIES),
        ("covariates", _ADJUSTMENT),
        ("mediators", _ADJUSTMENT),
    )
}
