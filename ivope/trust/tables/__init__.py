"""Bands, checks and the choice of method, for effects and bandit values from tables."""
