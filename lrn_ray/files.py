"""Reading text, and writing so that a failure leaves nothing half-written."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from lrn_ray.errors import InputError

MAX_LINE_CHARACTERS = 10_000_000


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a UTF-8 file, numbered from 1."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}:{number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} characters"
                    )
                yield number, line
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to make a file or folder at. It takes the target's place if the block succeeds."""
    target = target.resolve()  # write through a link, not over it
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, as a rename cannot cross file systems. Parquet readers skip dotted names.
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
    scratch.mkdir()
    try:
        draft = scratch / target.name
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rename(scratch / f"{target.name}.replaced")
        draft.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(target: Path, text: str) -> None:
    """Replace a text file in one step."""
    with staged(target) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: damaged: {error}") from None


def read_versioned(path: Path, supported: int) -> dict[str, Any]:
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


def digest(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: not a file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: Any) -> str:
    """A short name for a JSON value, to keep the work of different inputs apart."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def refuse_foreign(folder: Path, manifest: str) -> None:
    """Write only where there is nothing yet, or something of ours."""
    if folder.exists() and not (folder / manifest).is_file() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and this command did not make it; choose another --out")
