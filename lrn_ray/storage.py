"""Local paths and URIs such as `s3://bucket/key` behind one interface, and writes that leave nothing half-done."""

import fnmatch
import io
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal
from urllib.parse import quote, unquote, urlsplit

from lrn_ray.errors import InputError

_URI = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
# Each read of an object store is a request.
_READ_BYTES = 8 * 2**20


@dataclass(frozen=True, order=True)
class RemotePath:
    """The part of `pathlib.Path` that we use, over one of pyarrow's file systems."""

    root: str
    key: PurePosixPath
    query: str

    def __str__(self) -> str:
        return f"{self.root}{quote(str(self.key))}{self.query}"

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, key=self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def parent(self) -> "RemotePath":
        return replace(self, key=self.key.parent)

    def resolve(self) -> "RemotePath":
        return self

    def exists(self) -> bool:
        return self._kind() != "NotFound"

    def is_file(self) -> bool:
        return self._kind() == "File"

    def is_dir(self) -> bool:
        return self._kind() == "Directory"

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        return (self / info.base_name for info in _list(self, False) if fnmatch.fnmatchcase(info.base_name, pattern))

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        system, path = arrow_path(self)
        return io.BufferedReader(system.open_input_file(path), _READ_BYTES)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def _kind(self) -> str:
        system, path = arrow_path(self)
        return str(system.get_file_info(path).type.name)


Location = Path | RemotePath


def locate(name: "str | os.PathLike[str] | RemotePath") -> Location:
    if isinstance(name, RemotePath):
        return name
    if not _URI.match(os.fspath(name)):
        return Path(name).expanduser()
    uri = urlsplit(os.fspath(name))
    if uri.password is not None:
        # URIs are written to logs and manifests.
        raise InputError(f"{uri.scheme}://…: give credentials in the environment, not in the URI")
    if uri.scheme == "file":
        return Path(unquote(uri.path))
    location = RemotePath(
        f"{uri.scheme}://{uri.netloc}", PurePosixPath("/", unquote(uri.path)), uri.query and f"?{uri.query}"
    )
    try:
        arrow_path(location)
    except (ValueError, OSError, ImportError) as error:
        raise InputError(f"{location}: {error}") from None
    return location


def arrow_path(location: Location) -> tuple[Any, str]:
    """pyarrow's file system, and the path within it."""
    if isinstance(location, Path):
        return _file_system("file:///")[0], str(location.resolve())
    system, base = _file_system(f"{location.root}/{location.query}")
    return system, f"{base.rstrip('/')}{location.key}".rstrip("/")


def files_in(folder: Location) -> dict[str, tuple[int, int]]:
    """The size and the time of change of every file at any depth, by its relative path, in order."""
    start = len(arrow_path(folder)[1]) + 1
    return dict(sorted((info.path[start:], (info.size, info.mtime_ns)) for info in _list(folder, True) if info.is_file))


def remove(location: Location) -> None:
    """A file or a whole folder, if it is there."""
    if isinstance(location, Path):
        shutil.rmtree(location, ignore_errors=True) if location.is_dir() else location.unlink(missing_ok=True)
    elif location.exists():
        system, path = arrow_path(location)
        system.delete_dir(path) if location.is_dir() else system.delete_file(path)


@contextmanager
def staged(target: Location) -> Iterator[Path]:
    """A local path to make a file or folder at. It takes the target's place if the block succeeds."""
    if isinstance(target, RemotePath):
        with tempfile.TemporaryDirectory(prefix="lrn-") as name:
            yield Path(name, target.name)
            copy(Path(name, target.name), target)
        return
    target = target.resolve()  # write through a link, not over it
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, as a rename cannot cross file systems. Parquet readers skip dotted names.
    scratch = target.with_name(f".{target.name}.draft-{uuid.uuid4().hex[:8]}")
    scratch.mkdir()
    try:
        draft = scratch / target.name
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rename(scratch / f"{target.name}.replaced")
        draft.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_drafts(folder: Location) -> None:
    """What `staged` left when its process was killed."""
    for name in [draft.name for draft in folder.glob(".*.draft-*")]:
        remove(folder / name)


def copy(source: Location, target: Location, manifest: str | None = None) -> None:
    """Replace a file or folder. An object store cannot swap folders, so there `manifest` goes first and comes last."""
    if isinstance(target, Path):
        with staged(target) as draft:
            _copy(source, draft, manifest)
        return
    if source.is_dir():
        if manifest:
            remove(target / manifest)
        remove(target)
    _copy(source, target, manifest)


def move(source: Location, target: Location, manifest: str) -> None:
    """As `copy`, between neighbours, and without the source left."""
    if isinstance(source, Path) and isinstance(target, Path):
        with staged(target) as draft:
            source.rename(draft)
    else:
        copy(source, target, manifest)
        remove(source)


def _copy(source: Location, target: Location, last: str | None) -> None:
    from pyarrow import fs

    names = sorted(files_in(source), key=lambda name: name == last) if source.is_dir() else []
    for old, new in [(source / name, target / name) for name in names] or [(source, target)]:
        if isinstance(new, Path):
            new.parent.mkdir(parents=True, exist_ok=True)
        (old_system, old_path), (new_system, new_path) = arrow_path(old), arrow_path(new)
        fs.copy_files(old_path, new_path, old_system, new_system, chunk_size=_READ_BYTES)


def _list(folder: Location, recursive: bool) -> list[Any]:
    from pyarrow import fs

    system, path = arrow_path(folder)
    return system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))


@cache
def _file_system(uri: str) -> tuple[Any, str]:
    from pyarrow import fs

    return fs.FileSystem.from_uri(uri)
