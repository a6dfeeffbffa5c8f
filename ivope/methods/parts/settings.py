"""The settings of a method: their types and bounds, and how a user's are dealt out."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import BeforeValidator, Field

from ivope.errors import InputError


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Count = Annotated[int, Field(ge=1, le=100_000_000), BeforeValidator(_no_flag)]
Size = Annotated[int, Field(ge=1, le=16_384), BeforeValidator(_no_flag)]  # A side of a matrix.
Widths = Annotated[tuple[Size, ...], Field(min_length=1), BeforeValidator(_listed)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_no_flag)]
Penalty = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_no_flag)]
Flag = pydantic.StrictBool


class Config(pydantic.BaseModel):
    """A method's name and settings, frozen. A setting left at None is derived from the data."""

    model_config = pydantic.ConfigDict(frozen=True, protected_namespaces=(), defer_build=True)

    # Settings that came after version 1 of checkpoints. At None or 0, they don't rename one.
    newer: ClassVar[tuple[str, ...]] = ()
    name: str

    def changed(self, **settings: Any) -> Self:
        """The config with other settings.

        Raises:
            InputError: If one has the wrong type or range.
        """
        try:
            return type(self)(**(dict(self) | settings))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            raise InputError(f"The setting {name} is {settings[name]!r}. {first['msg']}.") from None

    def settings(self) -> dict[str, Any]:
        """The settings as JSON can hold them. A user's network is given by name.

        Fields marked `exclude` are set by the caller, not the user, and are left out.
        """
        fields = type(self).model_fields
        pairs = ((k, v) for k, v in self if k != "name" and not fields[k].exclude)
        return {k: getattr(v, "__name__", "network") if callable(v) else v for k, v in pairs}

    def identity(self) -> dict[str, Any]:
        """The settings that tell one checkpoint from another."""
        return {k: v for k, v in self.settings().items() if v or v is False or k not in self.newer}


def nearest(name: str, known: Iterable[str]) -> str:
    """A suggestion to add to a message about an unknown name, or nothing."""
    close = difflib.get_close_matches(str(name).lower(), list(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def settings_for(configs: Sequence[Config], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Deals settings out to configs: `NAME` to each that has it, `METHOD.NAME` to that one.

    Raises:
        InputError: If a setting reaches no config.
    """
    owned = [set(config.settings()) for config in configs]
    dealt: list[dict[str, Any]] = [{} for _ in configs]
    for key in sorted(given, key=lambda key: "." in str(key)):
        method, _, name = str(key).rpartition(".")
        takers = [
            settings
            for config, fields, settings in zip(configs, owned, dealt, strict=True)
            if name in fields and method in ("", config.name)
        ]
        if not takers:
            lists = (
                f"{c.name}: {', '.join(sorted(f))}" for c, f in zip(configs, owned, strict=True)
            )
            hint = nearest(name, set().union(*owned) - {name})
            raise InputError(
                f"Unknown setting {key!r}.{hint} The methods asked for take these. "
                f"{'; '.join(lists)}."
            )
        for settings in takers:
            settings[name] = given[key]
    return dealt
