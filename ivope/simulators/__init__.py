"""Simulators: adapting them to dm_env, logging them, and measuring true values in them."""

from ivope.simulators.adapters import from_gymnasium, with_action_noise
from ivope.simulators.catalogue import make_env
from ivope.simulators.recording import Recorder, record, record_loop
from ivope.simulators.rollouts import true_value

__all__ = [
    "Recorder",
    "from_gymnasium",
    "make_env",
    "record",
    "record_loop",
    "true_value",
    "with_action_noise",
]
