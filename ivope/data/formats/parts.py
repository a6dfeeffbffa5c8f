"""Datasets that are a file, or a folder of files that each hold a part of the rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ivope.data import limits
from ivope.data.names import natural_key


def files(path: Path, *suffixes: str) -> list[Path]:
    """The file itself, or those at any depth in a folder, with part-2 before part-10."""
    if not path.is_dir():
        return [path]
    found = (file for suffix in suffixes for file in path.rglob(f"[!._]*{suffix}"))
    return sorted(filter(Path.is_file, found), key=natural_key)


def columns(file: Path) -> list[str]:
    """The names of a Parquet file's columns."""
    import pyarrow.parquet as pq

    return pq.read_schema(file).names


def batches(file: Path, budget: limits.Budget) -> Iterator[Any]:
    """Yields the Arrow record batches of a Parquet file or an Arrow stream."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if file.suffix == ".arrow":
        found = pa.ipc.open_stream(file)
    else:
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
        limits.check_size(rows=parquet.metadata.num_rows)
        found = parquet.iter_batches(4096)
    for batch in found:
        budget.spend(rows=batch.num_rows, nbytes=batch.nbytes)
        batch.validate(full=True)
        yield batch
