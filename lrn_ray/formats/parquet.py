"""Parquet files as input."""

from collections.abc import Iterator

from lrn_ray.errors import InputError
from lrn_ray.formats.raw import RawRow
from lrn_ray.storage import Location


def read_parquet(path: Location, name: str) -> Iterator[RawRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            rows = (row for batch in pq.ParquetFile(file).iter_batches(2000) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield RawRow(number, row)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{name}: not a readable Parquet file: {error}") from None
