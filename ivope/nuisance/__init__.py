"""Cross-fitted models of the outcome and of the behaviour policy: built in, or the user's own."""

from ivope.nuisance.basis import Columns, Model, pooled_share
from ivope.nuisance.folds import CrossFitted, assign_folds
from ivope.nuisance.learners import Learners
from ivope.nuisance.outcomes import fit_outcome, outcome_model
from ivope.nuisance.propensities import estimated_propensities, propensity_model

__all__ = [
    "Columns",
    "CrossFitted",
    "Learners",
    "Model",
    "assign_folds",
    "estimated_propensities",
    "fit_outcome",
    "outcome_model",
    "pooled_share",
    "propensity_model",
]
