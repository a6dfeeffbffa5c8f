"""The stamp on files that `save_logs` writes: a format version, and the type of the actions."""

import json

from ivope.errors import InputError

KEY = "ivope"
VERSION = 1


def make(discrete: bool) -> str:
    """The stamp, as JSON."""
    return json.dumps({"version": VERSION, "action_type": "discrete" if discrete else "continuous"})


def action_type(stamp: str | bytes | None) -> str | None:
    """The type of the actions, if there is a stamp. A version from the future is refused."""
    if stamp is None:
        return None
    fields = json.loads(stamp)
    if fields["version"] > VERSION:
        raise InputError(
            f"This is version {fields['version']} of ivope's format, and this release reads up to "
            f"{VERSION}. Upgrade ivope."
        )
    return fields["action_type"]
