"""The folder of a run: where each stage leaves its work, and whether that work still fits the command."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lrn_ray.config import Config
from lrn_ray.errors import InputError
from lrn_ray.files import read_versioned, refuse_foreign, write_json
from lrn_ray.shards import shards_in

FORMAT_VERSION = 1
MANIFEST = "run.json"
# A checkpoint holds these three under the same names.
MODEL = "model"
DEV_SCORES = "dev_scores.safetensors"
HISTORY = "history.json"

_SECTIONS_THAT_SHAPE_A_MODEL = {"attributes", "model", "train"}


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.model = self.root / MODEL
        self.dev_scores = self.root / DEV_SCORES
        self.history = self.root / HISTORY
        self.checkpoints = self.root / "checkpoints"
        self.trials = self.root / "trials.json"
        self.metrics = self.root / "metrics.json"
        self.report = self.root / "report.html"
        self.tensorboard = self.root / "tensorboard"
        self.log = self.root / "ray.log"

    def attributes(self, split: str) -> Path:
        return self.root / "attributes" / split

    def shards(self, split: str) -> list[Path]:
        return shards_in(self.attributes(split))

    def predictions(self, split: str) -> Path:
        return self.root / "predictions" / f"{split}.jsonl"

    def manifest(self) -> dict[str, Any] | None:
        path = self.root / MANIFEST
        return read_versioned(path, FORMAT_VERSION) if path.is_file() else None

    @contextmanager
    def claim(self, config: Config, data: str | None, digests: Mapping[str, str]) -> Iterator[None]:
        """Hold the folder for these inputs. Unfinished training for others is dropped; a trained model never is."""
        refuse_foreign(self.root, MANIFEST)
        manifest = {
            "format_version": FORMAT_VERSION,
            "data": data,
            "sha256": dict(digests),
            "config": config.model_dump(mode="json"),
        }
        if self.manifest() is None:
            write_json(self.root / MANIFEST, manifest)
        lock = FileLock(self.root / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{self.root} is in use by another command") from None
        try:
            self._drop_stale(self.manifest() or manifest, manifest)
            write_json(self.root / MANIFEST, manifest)
            yield
        finally:
            lock.release()

    def _drop_stale(self, old: dict[str, Any], new: dict[str, Any]) -> None:
        before, after = _training_inputs(old), _training_inputs(new)
        if changed := sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key)):
            if self.model.exists():
                raise InputError(
                    f"{self.root} holds a model trained with different {', '.join(changed)}; "
                    "choose another --out, or delete this one"
                )
            shutil.rmtree(self.checkpoints, ignore_errors=True)
        if not self.model.exists() or old["config"]["tune"] != new["config"]["tune"]:
            self.trials.unlink(missing_ok=True)
        if not self.trials.exists() or old["sha256"] != new["sha256"]:
            self.metrics.unlink(missing_ok=True)
            self.report.unlink(missing_ok=True)


def _training_inputs(manifest: dict[str, Any]) -> dict[str, Any]:
    # Through `Config`, so that a setting added since the run was made counts as its default.
    config = Config.model_validate(manifest["config"])
    label_set = config.data.label_set
    data = {
        f"{name} data": value
        for name, value in manifest["sha256"].items()
        if name != "test" or label_set == "all_splits"
    }
    return (
        data | {"data.label_set": label_set} | dict(_flatten(config.model_dump(include=_SECTIONS_THAT_SHAPE_A_MODEL)))
    )


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
