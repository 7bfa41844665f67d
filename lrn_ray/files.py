"""Text, JSON and manifests, at a path or a URI."""

import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import platformdirs
import pydantic_core
import yaml
from filelock import FileLock

from lrn_ray.errors import InputError
from lrn_ray.storage import Location, copy, files_in, staged

MAX_LINE_CHARACTERS = 10_000_000


@contextmanager
def open_text(path: Location, name: str | None = None) -> Iterator[TextIO]:
    """A UTF-8 file, gzipped if its extension says so, with its line ends as they are. Messages call it `name`."""
    try:
        with path.open("rb") as file:
            is_zipped = path.name.lower().endswith(".gz")
            yield io.TextIOWrapper(gzip.GzipFile(fileobj=file) if is_zipped else file, "utf-8-sig", newline="")
    except UnicodeDecodeError:
        raise InputError(f"{name or path}: not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name or path}: {getattr(error, 'strerror', None) or error}") from None


def read_lines(path: Location, name: str | None = None) -> Iterator[tuple[int, str]]:
    """The lines of a text file, numbered from 1."""
    with open_text(path, name) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name or path}:{number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} characters"
                )
            yield number, line


def read_yaml(path: Location) -> Any:
    try:
        return yaml.safe_load("".join(line for _, line in read_lines(path)))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from None


def to_json(value: Any) -> bytes:
    """Valid JSON for whatever a table can hold: NaN becomes null, and dates, decimals and bytes become strings."""
    return pydantic_core.to_json(value, inf_nan_mode="null", bytes_mode="base64", fallback=str)


def write_text(target: Location, text: str) -> None:
    """Replace a text file in one step."""
    with staged(target) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_json(target: Location, value: Any) -> None:
    write_text(target, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Location) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: damaged: {error}") from None


def read_versioned(path: Location, supported: int) -> dict[str, Any]:
    """A manifest, unless a later release wrote it."""
    manifest = read_json(path)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
        raise InputError(f"{path}: damaged: it has no format_version")
    if manifest["format_version"] > supported:
        raise InputError(
            f"{path}: format {manifest['format_version']} is newer than this release reads ({supported}); "
            "upgrade lrn-ray"
        )
    return manifest


def digest(path: Location) -> str:
    """The SHA-256 of a file, or of a folder's names and files, but for hidden ones."""
    if path.is_dir():
        return fingerprint({name: digest(path / name) for name in visible_files(path)}, 64)
    if not path.is_file():
        raise InputError(f"{path}: not a file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def visible_files(folder: Location) -> list[str]:
    """As Parquet readers do, this leaves out names that start with a dot or an underscore."""
    return [name for name in files_in(folder) if not any(part[0] in "._" for part in name.split("/"))]


def fingerprint(value: Any, length: int = 16) -> str:
    """A short name for a JSON value, to keep the work of different inputs apart."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def local_folder(folder: Location) -> Path:
    """The folder itself, or a copy in the user's cache that is made again when the original changes."""
    if isinstance(folder, Path):
        return folder
    cached = platformdirs.user_cache_path("lrn-ray") / "copies" / fingerprint([str(folder), files_in(folder)])
    with FileLock(f"{cached}.lock"):  # a node's actors all ask at once
        if not cached.exists():
            copy(folder, cached)
    return cached


def refuse_foreign(folder: Location, manifest: str) -> None:
    """Write only where there is nothing yet, or something of ours."""
    if not folder.exists() or (folder / manifest).is_file():
        return
    if not folder.is_dir() or any(not path.name.startswith(f".{manifest}.draft-") for path in folder.glob("*")):
        raise InputError(f"{folder} exists and this command did not make it; choose another --out")
