"""Writing predictions: JSON lines, or Parquet by extension."""

import json
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lrn_ray.files import staged
from lrn_ray.formats import is_parquet
from lrn_ray.shards import PREDICTIONS


def write_predictions(tables: Iterable[pa.Table], out: Path | None) -> None:
    """To `out`, whole or not at all; without it, to standard output."""
    if out is None:
        _write_lines(tables, sys.stdout.buffer)
        return
    # A pipe or a device, such as /dev/null, must be written to and not replaced.
    is_stream = out.exists() and not out.is_file()
    with nullcontext(out) if is_stream else staged(out) as draft, draft.open("wb") as file:
        if is_parquet(out):
            with pq.ParquetWriter(file, PREDICTIONS) as writer:
                for table in tables:
                    writer.write_table(table)
        else:
            _write_lines(tables, file)


def _write_lines(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    for table in tables:
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())
        # JSON allows these three raw, but many line readers would split at them.
        file.write(lines.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}).encode())
    file.flush()
