"""How a fit to a table is averaged: over its regressors, its mediators or a drawn confounder."""

from dataclasses import dataclass

import numpy as np

from ivope.core.features import DenseFeatures, Linear
from ivope.core.products import Product
from ivope.methods.parts.base import Fit
from ivope.methods.parts.evidence import Shrunk
from ivope.problems.columns import Block
from ivope.problems.tables import TableProblem


@dataclass(frozen=True, eq=False, kw_only=True)
class Mediated(Shrunk):
    """A regression on a product of features, the last of which are the mediators'.

    Attributes:
        given: Features of the treatment and covariates, from which to predict the mediators'.
    """

    function: Linear[Product]
    given: DenseFeatures


@dataclass(frozen=True, eq=False, kw_only=True)
class Latent(Fit):
    """A fit whose function reads a drawn confounder in place of the outcome proxies.

    Attributes:
        regressors: What the function reads, with each row's values.
    """

    regressors: tuple[Block, ...]


def regressors_of(problem: TableProblem, fit: Fit) -> tuple[Block, ...]:
    """What a fit's function reads."""
    return fit.regressors if isinstance(fit, Latent) else problem.regressors


def dense_form(fit: Fit) -> tuple[DenseFeatures, np.ndarray]:
    """A fit's features and coefficients. Averaging over rows works on those."""
    match fit.function:
        case Linear(features=DenseFeatures() as features, theta=theta):
            return features, theta
    raise TypeError("A method for tables must fit a function that is linear in dense features.")
