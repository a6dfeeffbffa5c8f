"""Which action each of some columns is for, such as those of a policy or of a mask."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ivope.data.names import listed
from ivope.errors import InputError, Notice

_TRUTHS = (("0", "false", "no"), ("1", "true", "yes"))
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_Rest = tuple[str, str]  # What stands before and after an action's name in a column's.


def match_actions(names: Sequence[str], actions: Sequence[str]) -> list[int]:
    """The place in `actions` of the action that each column is for.

    A column is for the action whose name is in its own. If the names don't tell, the columns are
    taken in order, unless a name says otherwise. Columns for actions that were never logged get
    the places after the last.
    """
    return _matched(names, actions)[0]


def check_match(matched: Mapping[str, str]) -> list[Notice]:
    """Warns if the action that each column is read for rests on their order alone."""
    names, actions = [*matched], [*dict.fromkeys(matched.values())]
    if len(actions) < len(names) or _are_counted(names) or _matched(names, actions)[1]:
        return []
    pairs = listed(f"`{name}` for {action}" for name, action in matched.items())
    message = (
        f"The names of the policy's columns don't say which action each is for, so they were taken "
        f"in order: {pairs}. Put each action's name in its column's, such as p_{actions[0]}."
    )
    return [Notice("columns_in_order", message)]


def _matched(names: Sequence[str], actions: Sequence[str]) -> tuple[list[int], bool]:
    """The places, and whether the names gave them."""
    tidy = _plain if len({*map(_plain, actions)}) == len({*actions}) else str
    known = {tidy(action): k for k, action in enumerate(actions)}
    truths = [next((words for words in _TRUTHS if action in words), ()) for action in known]
    if len(truths) == 2 and set(truths) == set(_TRUTHS):
        known = {word: k for k, words in enumerate(truths) for word in words}
    mentions = _mentions([tidy(name) for name in names], known)
    found = _best_pairs(mentions)
    if len(found) in (len(names), len(actions)):
        spare = iter(range(len(actions), len(names)))
        return [found[k] if k in found else next(spare) for k in range(len(names))], True
    if len(names) == len(actions) and _may_be_in_order(names, actions, mentions, found):
        return list(range(len(names))), False
    raise InputError(
        f"The columns ({listed(names)}) don't match the actions ({listed(actions)}). Give "
        f"a column for each action, with that action's name in its own, such as p_{actions[0]}."
    )


def numbers_in(names: Sequence[str]) -> list[float]:
    """The number that tells each name from the others, as in `p_3_new`. Empty if there is none."""
    plain = [_plain(name) for name in names]
    if len({_NUMBER.sub("0", name) for name in plain}) > 1:
        return []
    varying = [x for x in zip(*map(_NUMBER.findall, plain), strict=True) if len(set(x)) > 1]
    return [*map(float, varying[0])] if len(varying) == 1 else []


def _plain(name: str) -> str:
    name = re.sub(r"(?:[\s_,()\[\]]|(?<=[^\W\d_])-)+", "_", name).strip("_").casefold()
    return re.sub(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+(?!\d)", "", name)


def _mentions(names: Sequence[str], known: Mapping[str, int]) -> list[dict[int, tuple[int, int]]]:
    """For each column, the actions that it names, and how well.

    That is by how many columns are named to the same pattern, and then by how little else the name
    holds. A part of a word counts only if it is such a pattern, as in `pmail` and `pgift`.
    """
    lengths = sorted({len(action) for action in known})

    def spans(name: str) -> Iterator[tuple[_Rest, int, bool]]:
        inside = {k for n in _NUMBER.finditer(name) for k in range(n.start() + 1, n.end())}
        joints = {k for k in range(1, len(name)) if name[k - 1 : k + 1].isalpha()}
        for start, end in ((k, k + n) for n in lengths for k in range(len(name) - n + 1)):
            if name[start:end] in known and inside.isdisjoint((start, end)):
                is_word = joints.isdisjoint((start, end))
                yield (name[:start], name[end:]), known[name[start:end]], is_word

    found = [list(spans(name)) for name in names]
    alike = Counter(rest for own in found for rest, _, _ in own)
    ranked = (
        [
            (k, (alike[rest], -len("".join(rest))))
            for rest, k, word in own
            if word or alike[rest] > 1
        ]
        for own in found
    )
    return [dict(sorted(own)) for own in ranked]  # The best mention of an action comes last.


def _best_pairs(mentions: Sequence[Mapping[int, tuple[int, int]]]) -> dict[int, int]:
    """The columns and actions of which each is the other's one best match."""
    claims: dict[int, dict[int, tuple[int, int]]] = {}
    for column, own in enumerate(mentions):
        if (action := _best(own)) is not None:
            claims.setdefault(action, {})[column] = own[action]
    return {best: k for k, own in claims.items() if (best := _best(own)) is not None}


def _best(scores: Mapping[int, tuple[int, int]]) -> int | None:
    top = max(scores.values(), default=None)
    best = [key for key, score in scores.items() if score == top]
    return best[0] if len(best) == 1 else None


def _are_counted(names: Sequence[str]) -> bool:
    return numbers_in(names) in ([*range(len(names))], [*range(1, len(names) + 1)])


def _own_parts(names: Sequence[str]) -> list[str]:
    """The letters and digits of each name, without the first and last words that all share."""
    words = [re.findall(r"[^\W_]+", name.casefold()) for name in names]
    for end in (0, -1):
        while all(len(each) > 1 and each[end] == words[0][end] for each in words):
            words = [each[1:] if end == 0 else each[:-1] for each in words]
    return ["".join(each) for each in words]


def _may_be_in_order(
    names: Sequence[str],
    actions: Sequence[str],
    mentions: Sequence[Mapping[int, object]],
    found: Mapping[int, int],
) -> bool:
    numbers, places = numbers_in(names), list(range(len(names)))
    if _are_counted(names):
        return True
    if numbers != sorted(numbers):
        return False
    parts = _own_parts(actions)
    for k, own in enumerate(_own_parts(names)):  # One may be short for the other, as Y for yes.
        like = [j for j, x in enumerate(parts) if x.startswith(own) or own.startswith(x)]
        if like and k not in like:
            return False
    # One action that every name holds, such as the 1 of `v1`, says nothing.
    shared = set(places).intersection(*mentions)
    named = [own.keys() - (shared if len(shared) == 1 else ()) for own in mentions]
    return all(found.get(k, k) == k and own <= {k} for k, own in enumerate(named))
