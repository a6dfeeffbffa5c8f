"""Reads TOML files against a schema, with errors that name the file and the key."""

import re
import tomllib
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from pydantic import ValidationError

from ivope.data.files import reading
from ivope.errors import InputError
from ivope.experiments.schema import Keys
from ivope.methods.parts.settings import nearest

MAX_BYTES = 2**20
K = TypeVar("K", bound=Keys)


def read_toml(path: Path, schema: type[K]) -> K:
    """Reads a file, and refuses it with all of its mistakes at once."""
    with reading(path, "TOML"):
        if path.is_dir() or path.stat().st_size > MAX_BYTES:
            raise InputError(f"Give a TOML file of at most {MAX_BYTES:,} bytes.")
        try:
            return schema.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except UnicodeDecodeError:
            raise InputError("This is not UTF-8 text, as TOML must be. Save it so.") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"This is not valid TOML: {error}. Mend that line.") from None
        except ValidationError as error:
            # A misspelt key is also a missing one, and the misspelling is the cause.
            found = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            mistakes = dict(_describe(each, schema) for each in reversed(found))
            raise InputError("\n".join(list(reversed(mistakes.values()))[:10])) from None


def _describe(mistake: Any, schema: type[Keys]) -> tuple[str, str]:
    """The key of one of pydantic's errors, and a sentence about it."""
    where, *inner = mistake["loc"]
    field = schema.model_fields.get(where)
    (block, *_) = (field and typing.get_args(field.annotation)) or [None]
    if isinstance(block, type) and issubclass(block, Keys):
        if not inner:
            return where, f"`{where}` is a list of blocks. Head each one with [[{where}]]."
        if len(inner) > 1:
            key, message = _describe(mistake | {"loc": inner[1:]}, block)
            return f"{where}{inner[0]}{key}", f"[[{where}]] block {inner[0] + 1}: {message}"
    if mistake["type"] == "extra_forbidden":
        known = list(schema.model_fields)
        hint = nearest(where, known) or f" The keys here are: {', '.join(known)}."
        return where, f"Unknown key `{where}`.{hint}"
    if mistake["type"] == "missing":
        return where, f"The key `{where}` is missing. Add it."
    reason = re.sub("^Value error, ", "", mistake["msg"]).replace("Input should", "It should")
    return where, f"`{where}` has {mistake['input']!r}. {reason}."


@contextmanager
def under(place: str | Path) -> Iterator[None]:
    """Says where in a file any `InputError` of the block comes from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def beside(file: Path, name: str) -> Path:
    """The existing path that `file` names, relative to its own folder."""
    relative = Path(PureWindowsPath(name).as_posix()).expanduser()
    path = file.parent / relative
    if not path.exists():
        siblings = [each.name for each in path.parent.glob("*")]
        raise InputError(
            f"{path} does not exist.{nearest(path.name, siblings)} Paths start from the folder of "
            f"{file.name}."
        )
    return path


def refuse_keys(block: Keys, keys: str, reason: str) -> None:
    """Refuses any of some keys that a block sets, because it would have no effect."""
    for key in keys.split():
        if key in block.model_fields_set:
            raise InputError(f"`{key}` does not go with {reason}. Remove it.")
