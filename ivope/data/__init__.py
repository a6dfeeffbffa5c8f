"""Logs, tables and policies: reading, checking and writing them."""

from ivope.data.batches import transitions
from ivope.data.haiku import haiku_policy
from ivope.data.inspection import Inspection, inspect_logs
from ivope.data.loading import load_logs
from ivope.data.logs import Logs
from ivope.data.policy import Policy, bind_policy
from ivope.data.saving import save_logs
from ivope.data.starts import load_starts

__all__ = [
    "Inspection",
    "Logs",
    "Policy",
    "bind_policy",
    "haiku_policy",
    "inspect_logs",
    "load_logs",
    "load_starts",
    "save_logs",
    "transitions",
]
