"""Logs, tables and policies: reading, checking and writing them."""

from ivope.data.logs.batches import transitions
from ivope.data.logs.inspection import Inspection, inspect_logs
from ivope.data.logs.loading import load_logs
from ivope.data.logs.logs import Logs
from ivope.data.logs.saving import save_logs
from ivope.data.logs.starts import load_starts
from ivope.data.policies.binding import bind_policy
from ivope.data.policies.haiku import haiku_policy
from ivope.data.policies.policy import Policy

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
