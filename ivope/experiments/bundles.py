"""A user's function with the files that it needs, so that it runs on a worker without them."""

import ast
import glob
import hashlib
import importlib.util
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ivope.data.files import reading
from ivope.data.policies.binding import is_columns
from ivope.data.policies.loading import load_function
from ivope.errors import InputError
from ivope.experiments.jobs import Given
from ivope.experiments.toml import beside

MAX_BYTES = 2**29


@dataclass(frozen=True)
class Bundle:
    """A function's name, as `load_function` takes it, and files by their relative paths.

    The name may also be "columns:COLS", which stands for itself.
    """

    folder: str
    name: str
    files: dict[str, bytes] = field(repr=False)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Unpacks the files, and works in the function's folder while the block runs."""
        if is_columns(self.name):
            yield self.name
            return
        with tempfile.TemporaryDirectory(prefix="ivope-") as root:
            for relative, content in self.files.items():
                (path := Path(root, relative)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            with chdir(Path(root, self.folder)):
                yield load_function(self.name)


def pack(name: str, named_in: Path, patterns: Sequence[str] = ()) -> Given:
    """Packs a function that a TOML file names, and checks that it loads from the pack alone.

    With FILE.py go the modules beside it that it imports, the files that those name in a string,
    and the files that match `patterns`.
    """
    if is_columns(name):
        return Given(Bundle(".", name, {}), {"name": name})
    match = re.fullmatch(r"(.+\.(?:py|onnx))(:.+)?", name, re.IGNORECASE)
    if not match:
        bundle, watched = Bundle(".", name, {}), set[Path]()
    else:
        entry = beside(named_in, match[1]).resolve()
        with reading(entry, "a policy"):
            needed, watched = _needs(entry)
            bundle = _bundle(entry, match[2] or "", needed | _matches(named_in, patterns))
    try:
        with bundle.opened():
            if not match and (spec := importlib.util.find_spec(name.partition(":")[0])):
                watched = {Path(spec.origin)} if spec.has_location and spec.origin else set()
    except InputError as error:
        lacks = "FileNotFound" in str(error) or "ModuleNotFound" in str(error)
        hint = " If it needs files that it doesn't name in full, list them under `files`."
        raise InputError(f"{error}{hint * lacks}") from error
    hashes = {path: hashlib.sha256(data).hexdigest()[:24] for path, data in bundle.files.items()}
    hashes |= {path.name + " (in place)": _hash_file(path) for path in sorted(watched)}
    return Given(bundle, {"name": bundle.name, "files": hashes})


def _hash_file(path: Path) -> str:
    with reading(path, "a policy's file"), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _bundle(entry: Path, attribute: str, paths: set[Path]) -> Bundle:
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        raise InputError(
            f"With its files, this is past the limit of {MAX_BYTES:,} bytes. Install it on the "
            "workers, and name it as module:NAME."
        )
    root = Path(os.path.commonpath([path.parent for path in paths]))
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(paths)}
    return Bundle(entry.parent.relative_to(root).as_posix(), entry.name + attribute, files)


def _matches(named_in: Path, patterns: Sequence[str]) -> set[Path]:
    found = set()
    for pattern in patterns:
        folder = named_in.parent.resolve()
        paths = [folder / each for each in glob.glob(pattern, root_dir=folder, recursive=True)]
        if not paths:
            raise InputError(f"`files` has {pattern!r}, which matches nothing in {folder}.")
        found |= {each for path in paths for each in (path, *path.rglob("*")) if each.is_file()}
    return {Path(os.path.normpath(path)) for path in found if path.suffix != ".pyc"}


def _needs(entry: Path) -> tuple[set[Path], set[Path]]:
    """The files to send with `entry`, and those that it names by an absolute path."""
    folder = entry.parent
    if entry.suffix.lower() == ".onnx":
        return {entry, *filter(Path.exists, [folder / f"{entry.name}.data"])}, set()
    sources, strings, waiting = set(), set(), [entry]
    while waiting:
        sources.add(source := waiting.pop())
        modules = []
        with suppress(SyntaxError):  # Loading reports it better.
            for node in ast.walk(ast.parse(source.read_bytes())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    strings.add(os.path.expanduser(node.value.replace("\0", "")))
                elif isinstance(node, ast.Import):
                    modules += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom) and node.module:
                    modules.append(node.module)
        for top in {module.partition(".")[0] for module in modules}:
            local = {*folder.glob(f"{top}.py"), *folder.glob(f"{top}/**/*.py")}
            waiting += local - sources
    absolute = set(filter(os.path.isabs, strings))
    relative = strings - absolute
    # A path may be written in two pieces, as in `here / "weights" / "actor.npz"`.
    starts = {source.parent for source in sources}
    starts |= {start / text for start in starts for text in relative if os.path.isdir(start / text)}
    named = {Path(os.path.normpath(start / text)) for start in starts for text in relative}
    in_place = {Path(text) for text in absolute if os.path.isfile(text) and os.path.getsize(text)}
    return sources | set(filter(os.path.isfile, named)), in_place
