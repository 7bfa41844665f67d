"""Finding a data set's files: a folder, the bundled sample, or a download."""

import hashlib
import re
import urllib.request
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from lrn_ray.config import DataConfig
from lrn_ray.errors import InputError
from lrn_ray.files import digest
from lrn_ray.formats import Source, stop
from lrn_ray.labels import LabelSet, read_label_names
from lrn_ray.records import Record
from lrn_ray.storage import Location, locate, staged

SAMPLE = Path(__file__).parent / "sample"
ULTRAFINE_URL = (
    "https://raw.githubusercontent.com/yulinchen99/prompt-typing/"
    "8fee18492905b80982468de0d3e337c702258d5e/data/openentity"
)
ULTRAFINE_SHA256 = {
    "train.json": "97827cfc639cad63005dcbbc656140ea7281c29880d93cd8a3f0f3601980d3a5",
    "dev.json": "95d0d817ac80615747f8b57dc70005e42c5fd0e35a8268cbab1a8c56696bcc0a",
    "test.json": "76cc77039bef0c635ffe7f956b6bcc76d1d299c35a7ca9bce5c5a3b1ed0fc11f",
    "types.txt": "a65d4fc6615f0c041981fbbd5495c82a223d106e295ad727370edebe0cde7215",
}
_MAX_DOWNLOAD_BYTES = 2**26


@dataclass(frozen=True)
class Dataset:
    """The files of `train`, `dev` and perhaps `test`, and perhaps a label set."""

    splits: dict[str, Location]
    types: Location | None
    folder: Location
    config: DataConfig

    @classmethod
    def find(cls, name: str | None, config: DataConfig | None = None) -> "Dataset":
        config = config or DataConfig()
        folder = SAMPLE if name is None else locate(name)
        if name == "ultrafine" and not folder.is_dir():
            folder = platformdirs.user_cache_path("lrn-ray") / name
            download(ULTRAFINE_URL, ULTRAFINE_SHA256, folder)
        if not folder.is_dir():
            raise InputError(f"{name}: --data takes a folder that holds train.* and dev.*, or the name ultrafine")
        found = {stem: _only_file(folder, stem, getattr(config, stem)) for stem in ("train", "dev", "test", "types")}
        for split in ("train", "dev"):
            if found[split] is None:
                raise InputError(f"{folder}: no {split}.* file; a data folder needs train.* and dev.*")
        types = found.pop("types")
        return cls({split: path for split, path in found.items() if path}, types, folder, config)

    @cached_property
    def label_names(self) -> list[str] | None:
        return read_label_names(self.types) if self.types else None

    def source(self, split: str) -> Source:
        allowed = set(self.label_names) if self.label_names else None
        # Nothing looks up a training row by its id, and merged or augmented training files repeat them.
        return Source(self.splits[split], labelled=True, allowed=allowed, unique_ids=split != "train")

    def records(self, split: str) -> Iterator[Record]:
        """Preprocessing reports the rows that this skips."""
        return self.source(split).records((lambda *_: None) if self.config.skip_invalid else stop)

    def check(self) -> LabelSet:
        """Read every split, so that a fault shows before any work, and return the label set."""
        counts = {}
        for split, path in self.splits.items():
            counts[split] = Counter(label for record in self.records(split) for label in record.labels or ())
            if not counts[split]:
                raise InputError(f"{path}: no record has a label")
        names = self.label_names if self.config.label_set == "given" else None
        if self.config.label_set == "all_splits":
            names = sorted({label for found in counts.values() for label in found})
        return LabelSet.count([counts["train"].elements()], names)

    def digests(self) -> dict[str, str]:
        return {name: digest(path) for name, path in {**self.splits, "types": self.types}.items() if path}


def download(base_url: str, checksums: Mapping[str, str], folder: Path) -> None:
    """Fetch the files that `folder` lacks or holds damaged."""
    for name, checksum in checksums.items():
        if (folder / name).is_file() and digest(folder / name) == checksum:
            continue
        url = f"{base_url}/{name}"
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                content = response.read(_MAX_DOWNLOAD_BYTES)
        except OSError as error:
            raise InputError(f"{url}: download failed ({error}); give --data a folder with the files") from None
        if hashlib.sha256(content).hexdigest() != checksum:
            raise InputError(f"{url}: the download does not match its SHA-256 checksum")
        with staged(folder / name) as draft:
            draft.write_bytes(content)


def _only_file(folder: Location, stem: str, named: str | None) -> Location | None:
    if named:
        if not (folder / named).exists():
            raise InputError(f"{folder}: no file {named}, which data.{stem} names")
        return folder / named
    paths = sorted(
        (path for path in folder.glob("*") if re.fullmatch(rf"{stem}(\.\w+)?(\.gz)?", path.name.lower())), key=str
    )
    paths = [path for path in paths if path.is_file()] or paths
    if len(paths) > 1:
        raise InputError(f"{folder}: both {paths[0].name} and {paths[1].name} could be the {stem} file; keep one")
    return paths[0] if paths else None
