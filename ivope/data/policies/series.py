"""From a folder or glob of checkpoints to a policy for each, in the order of training."""

import glob
import re
import symtable
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ivope.data.names import natural_key
from ivope.data.printing import printing_to_stderr
from ivope.errors import InputError

_USUAL_NAME = "policy"
_FILES = re.compile(r"(.+?\.(?:onnx|py))(:.+)?", re.IGNORECASE)
_SAVED = (".d3", ".zip", ".pt", ".pth", ".ckpt", ".safetensors", ".msgpack", ".npz", ".pkl")


class Unloaded(NamedTuple):
    """A file that only the user's loader can make a policy of."""

    path: Path


def files_to_load(policy: Any) -> list[Path]:
    """The files of a path, folder or glob, in the order of training. None are ivope's own to read.

    Beside its checkpoints, a trainer's folder holds logs and settings, which are passed over.
    """
    spec = str(policy) if isinstance(policy, str | Path) else "columns:"
    if spec.startswith("columns:") or _FILES.fullmatch(spec):
        return []
    path = Path(spec).expanduser()
    if path.is_dir():
        inside = [each for each in path.iterdir() if not each.name.startswith(".")]
        kinds = ([each for each in inside if each.suffix.lower() == kind] for kind in _SAVED)
        files = next(filter(None, kinds), [])
    else:
        files = [path] if path.exists() else [*map(Path, glob.glob(str(path), recursive=True))]
    if not files and not re.fullmatch(r"[\w.]+:[\w.]+", spec):  # That would be module:NAME.
        raise InputError(
            f"There is no checkpoint for the loader at {spec}. Check the path. In a folder, the "
            f"names must end in one of {', '.join(_SAVED)}; for others, give a quoted glob."
        )
    return sorted(files, key=natural_key)


def loaded(checkpoint: Unloaded, loader: Callable[[Path], Any]) -> Any:
    """What the loader makes of a file."""
    try:
        with printing_to_stderr():
            return loader(checkpoint.path)
    except Exception as error:
        raise InputError(
            f"The loader failed on {checkpoint.path} with {type(error).__name__}: {error}. Mend "
            "it, or give a glob that leaves that file out."
        ) from error


def checkpoints_in(policy: Any) -> list[str] | None:
    """The policies that a folder or glob stands for, or None if it is a single policy.

    Whatever follows a colon, such as a function's name or an ONNX output, goes to each file.

    Raises:
        InputError: If there is no policy in the folder, or no file matches.
    """
    if not isinstance(policy, str | Path) or str(policy).startswith("columns:"):
        return None
    spec = str(policy)
    if found := _FILES.fullmatch(spec):
        place, rest = found[1], found[2] or ""
    else:
        place, colon, name = spec.partition(":") if not Path(spec).is_dir() else (spec, "", "")
        rest = colon + name
    path = Path(place).expanduser()
    # With a name, a folder that can be imported is a package.
    if place and path.is_dir() and not (rest and place.isidentifier() and _is_package(path, rest)):
        files = _policies_among(sorted(path.iterdir()), rest) or list(path.rglob("*.onnx"))
        if not files:
            raise InputError(
                f"The folder {place} holds no .onnx file, and no .py file that defines "
                f"`{rest[1:] or _USUAL_NAME}`. Export the checkpoints to ONNX, or name a function "
                "that loads one with --loader."
            )
    elif not path.exists() and re.search(r"[*?[]", place):
        files = [Path(match) for match in glob.glob(str(path), recursive=True)]
        files = files if found else _policies_among(files, rest)
        if not files:
            raise InputError(f"No .onnx or .py file matches the policy {spec}. Check the pattern.")
    else:
        return None
    return [
        f"{file}{rest or (f':{_USUAL_NAME}' if file.suffix == '.py' else '')}"
        for file in sorted(files, key=natural_key)
    ]


def _is_package(folder: Path, rest: str) -> bool:
    return (folder / "__init__.py").exists() or not _policies_among(list(folder.iterdir()), rest)


def _policies_among(files: list[Path], rest: str) -> list[Path]:
    """The ONNX files or, without any, the Python files that aren't just helpers of the others."""
    name = rest[1:].partition(".")[0] or _USUAL_NAME
    files = [file for file in files if file.is_file() and not file.name.startswith(".")]
    models = [file for file in files if file.suffix.lower() == ".onnx"]
    return models or [file for file in files if file.suffix == ".py" and _may_define(file, name)]


def _may_define(file: Path, name: str) -> bool:
    try:
        source = file.read_text(encoding="utf-8")
        symbols = symtable.symtable(source, str(file), "exec").get_identifiers()
    except (OSError, SyntaxError, ValueError):
        return True  # Loading it will say what is wrong.
    return name in symbols or bool(re.search(r"\bimport\s+\*", source))
