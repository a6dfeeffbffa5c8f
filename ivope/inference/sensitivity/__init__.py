"""How far hidden confounding could move an answer, under the marginal sensitivity model.

What is hidden moves the odds of an action by a factor of at most Λ (Tan, 2006). The sharp bound on
a mean (Dorn and Guo, 2023) then lies (1 − e) E[D | a, x] beyond it, where e is the propensity and
D = (Λ − 1/Λ) ρ(Y − q). Here q is the quantile of Y at τ = Λ / (Λ + 1), or at 1 − τ for the lower
bound, and ρ is that quantile's pinball loss. A wrong q only widens the bounds.
"""
