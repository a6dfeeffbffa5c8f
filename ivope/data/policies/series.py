"""From a folder or glob of checkpoints to a policy for each, in the order of training."""

import glob
import re
import symtable
from pathlib import Path
from typing import Any

from ivope.data.names import natural_key
from ivope.errors import InputError

_USUAL_NAME = "policy"
_FILES = re.compile(r"(.+?\.(?:onnx|py))(:.+)?", re.IGNORECASE)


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
                f"`{rest[1:] or _USUAL_NAME}`. Export the checkpoints to ONNX, or write a file for "
                "each that loads it."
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
