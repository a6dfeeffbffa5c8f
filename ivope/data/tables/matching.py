"""Which action each of some columns is for, such as those of a policy or of a mask."""

import re
from collections.abc import Sequence

from ivope.data.names import listed
from ivope.errors import InputError


def match_actions(names: Sequence[str], actions: Sequence[str]) -> list[int]:
    """The place in `actions` of the action that each column is for.

    A column is for the action whose name ends its own. If the names don't tell, the columns are
    taken in order. Columns for actions that were never logged get the places after the last.
    """
    exact = {action: k for k, action in enumerate(actions)}
    loose = {_plain(action): k for k, action in enumerate(actions)}
    known, tidy = (loose, _plain) if len(loose) == len(exact) else (exact, str)
    found = [next((known[e] for e in _endings(tidy(n)) if e in known), None) for n in names]
    matched = [place for place in found if place is not None]
    if len(set(matched)) == len(matched) and len(matched) in (len(names), len(actions)):
        spare = iter(range(len(actions), len(names)))
        return [next(spare) if place is None else place for place in found]
    numbered = all(re.search(r"\d$", name) for name in [*names, *actions])
    agrees = all(place in (None, k) for k, place in enumerate(found)) or len(set(found)) == 1
    if len(names) == len(actions) and (agrees or numbered):
        return list(range(len(names)))
    raise InputError(
        f"The columns ({listed(names)}) don't match the actions ({listed(actions)}). Give "
        f"a column for each action, with a name that ends in the action's, such as p_{actions[0]}."
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+|(?<=[^\W\d_])-", "_", name.rstrip(")]")).casefold()


def _endings(name: str) -> list[str]:
    """A name's last words, longest first. A number is one word, so `p_10` doesn't end in `0`."""
    starts = re.finditer(r"^|(?<=[\W_])(?<!\d\.)|(?<=[^\W\d])(?=\d)", name)
    return [name[start.start() :] for start in starts]
