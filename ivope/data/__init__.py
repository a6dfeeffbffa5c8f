"""Logs, tables and policies: reading, checking and writing them."""

from ivope.data.batches import transitions
from ivope.data.loading import load_logs, load_starts
from ivope.data.logs import Logs
from ivope.data.policy import Policy, bind_policy

__all__ = ["Logs", "Policy", "bind_policy", "load_logs", "load_starts", "transitions"]
