"""A job's shards while it runs, where a stopped job resumes, and the rows that it set aside."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lrn_ray.errors import InputError, RowError
from lrn_ray.files import fingerprint, read_json, write_json
from lrn_ray.formats import Source, stop
from lrn_ray.shards import read_footers, read_table, shards_in, write_row_shards, write_table
from lrn_ray.storage import Location, remove, staged
from lrn_ray.terminal import console

Transform = Callable[[pa.Table], pa.Table]
_REJECTS_KEY = b"lrn_rejects"


@dataclass(frozen=True)
class Work:
    root: Location

    @classmethod
    def beside(cls, out: Location, identity: Any) -> "Work":
        """A hidden folder whose name holds all that decides the result, so stale work is never taken up."""
        out = out.resolve()
        name = f".{out.name}.partial-{fingerprint([str(out), identity])}"
        if not isinstance(out, Path):
            return cls(out.parent / name)
        # A command that fails makes no parent of `out`. One may have appeared since an earlier command began.
        places = [parent / name for parent in out.parents if parent.exists()]
        return cls(next(filter(Path.exists, places), places[0]))

    @property
    def rows(self) -> Location:
        return self.root / "rows"

    @property
    def results(self) -> Location:
        return self.root / "results"

    def load(self, source: Source, shard_rows: int, skip_invalid: bool) -> int:
        """Check the input and write it as shards, unless that is done. Returns about how many mentions it holds."""
        loaded = self.root / "loaded.json"
        if not loaded.is_file():
            remove(self.rows)
            remove(self.results)
            with staged(self.root / "unread.jsonl") as draft, draft.open("wb") as file:

                def set_aside(error: RowError, row: Any) -> None:
                    file.write(_reject_line(error, row))

                mentions = write_row_shards(source.rows(set_aside if skip_invalid else stop), self.rows, shard_rows)
            write_json(loaded, mentions)
        return int(read_json(loaded))

    def report_rejects(self, target: Location, shown: Location | None = None) -> None:
        """Write the rows that reading or a model refused, and say how many. `shown` is where `target` will end up."""
        with staged(target) as draft:
            with draft.open("wb") as file, (self.root / "unread.jsonl").open("rb") as unread:
                shutil.copyfileobj(unread, file)
                for footer in read_footers(shards_in(self.results)):
                    file.write((footer.metadata or {}).get(_REJECTS_KEY, b""))
            with draft.open("rb") as written:
                count = sum(1 for _ in written)
        if not count:
            remove(target)
        console.print(f"Skipped {count:,} invalid rows" + (f"; they are in {shown or target}" if count else ""))

    @contextmanager
    def dropped_if_useless(self) -> Iterator[None]:
        """After a fault in the input, no later command could resume from here."""
        try:
            yield
        except InputError as error:
            if isinstance(error, RowError) or not shards_in(self.results):
                remove(self.root)
            raise

    def finish(self) -> None:
        remove(self.root)


def transform_shard(transform: Transform, source: Location, target: Location, skip_invalid: bool) -> int:
    """Write one shard's result, whole, with any rows that it refused in its footer. Returns the source's rows."""
    table = read_table(source)
    rows, rejects = len(table), b""
    while True:
        try:
            result = transform(table)
            break
        except RowError as error:
            is_faulty = pc.equal(table["origin"], error.origin)
            if not skip_invalid or not pc.any(is_faulty).as_py():
                raise
            for row in table.filter(is_faulty).select(["id", "text", "start", "end", "labels"]).to_pylist():
                rejects += _reject_line(error, row)
            table = table.filter(pc.invert(is_faulty))
    write_table(target, result.replace_schema_metadata({_REJECTS_KEY: rejects}) if rejects else result)
    return rows


def _reject_line(error: RowError, row: Any) -> bytes:
    # In ASCII, as the fault may be that the row is not valid Unicode.
    return json.dumps({"origin": error.origin, "reason": error.cause, "row": row}, default=str).encode() + b"\n"
