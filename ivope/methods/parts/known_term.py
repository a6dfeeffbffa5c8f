"""The loss that trains f on episodes with traces, in place of mean(g · residual).

The gradient of that mean is g · ∇residual, in which the changes of Q(s, a) and of what follows all
but cancel. Which actions are better is then learned slowly, and lost as soon as g fits noise.
But Z determines Q(s, a), so against that term the residual itself can stand for g, its prediction.
And g is halved against the rest, which leaves half of a temporal-difference update uncancelled.
Both parts vanish where E[residual | Z] = 0, so the solution is the same.
"""

import jax
from jaxtyping import Array, Float

Column = Float[Array, " rows"]
stop = jax.lax.stop_gradient


def known_term_loss(residual: Column, known: Column, predicted: Column, observed: Column) -> Column:
    """Each row's term. Its value is predicted · residual, and its gradient reaches f alone.

    Args:
        residual: Δ, which holds −`known`.
        known: Q(s, a).
        predicted: g.
        observed: A multiple of the residual, which g is the prediction of.
    """
    surrogate = stop(predicted) * (residual + known) / 2 - stop(observed) * known
    return stop(predicted * residual) + surrogate - stop(surrogate)
