"""The stamp on files that `save_logs` writes: a format version, and the type of the actions."""

import json
from typing import Any

from ivope.errors import InputError

KEY = "ivope"
VERSION = 1


def make(discrete: bool, choices: range | None) -> str:
    """The stamp, as JSON."""
    fields = {"version": VERSION, "action_type": "discrete" if discrete else "continuous"}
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
    return {"action_type": fields["action_type"], "choices": choices}
