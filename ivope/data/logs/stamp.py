"""The stamp on files that `save_logs` writes: a format version, and what the numbers mean."""

import json
from typing import TYPE_CHECKING, Any

from ivope.errors import InputError

if TYPE_CHECKING:
    from ivope.data.logs.logs import Logs

KEY = "ivope"
VERSION = 1


def make(logs: "Logs") -> str:
    """The stamp, as JSON."""
    fields: dict[str, Any] = {"version": VERSION, "action_type": logs.action_type}
    fields |= {"schema": logs.schema.to_dict()} if logs.schema else {}
    choices = logs.choices
    return json.dumps(fields | ({"choices": [choices.start, choices.stop]} if choices else {}))


def read(stamp: str | bytes | None) -> dict[str, Any]:
    """The fields of `Steps` that a stamp sets, if there is one. A later version is refused."""
    if stamp is None:
        return {}
    fields = json.loads(stamp)
    if fields["version"] > VERSION:
        raise InputError(
            f"This is version {fields['version']} of ivope's format, and this release reads up to "
            f"{VERSION}. Upgrade ivope."
        )
    choices = range(*fields["choices"]) if "choices" in fields else None
    known = {"action_type": fields["action_type"], "choices": choices}
    if "schema" in fields:
        from ivope.data.logs.schema import Schema  # pandas is slow to import.

        known["schema"] = Schema.from_dict(fields["schema"])
    return known
