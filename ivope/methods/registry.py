"""The methods that evaluate a policy from logged episodes, by name."""

from ivope.methods.adversarial import AGMM, ASEM, DeepGMM
from ivope.methods.base import Method
from ivope.methods.dbrm import DBRM
from ivope.methods.deepiv import DeepIV
from ivope.methods.dfiv import DFIV
from ivope.methods.dfqe import DFQE
from ivope.methods.fqe import FQE
from ivope.methods.kiv import KIV
from ivope.methods.lstd import LSTD

BELLMAN_METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (LSTD, KIV, DFIV, DeepIV, DeepGMM, AGMM, ASEM, FQE, DFQE, DBRM)
}
