"""Logged episodes: the one form they take, and how steps are assembled into it."""
