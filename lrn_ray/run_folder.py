"""The folder of a run: where each stage leaves its work, and whether that work still fits the command."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lrn_ray.config import Config
from lrn_ray.dotted import flatten
from lrn_ray.errors import InputError
from lrn_ray.files import fingerprint, read_versioned, refuse_foreign, write_json
from lrn_ray.model import description
from lrn_ray.shards import shards_in
from lrn_ray.storage import Location, remove, remove_drafts

# Later formats added settings, and the digests of local models.
FORMAT_VERSION = 4
MANIFEST = "run.json"
# A checkpoint holds these three under the same names.
MODEL = "model"
DEV_SCORES = "dev_scores.safetensors"
HISTORY = "history.json"

_SECTIONS_THAT_SHAPE_A_MODEL = {"attributes", "model", "train", "ensemble"}


class RunFolder:
    def __init__(self, root: Location, attributes: Location | None = None) -> None:
        """The trials of a search keep their `attributes` in a folder that they share."""
        self.root = root.resolve()
        self._attributes = attributes or self.root / "attributes"
        self.model = self.root / MODEL
        self.dev_scores = self.root / DEV_SCORES
        self.history = self.root / HISTORY
        self.checkpoints = self.root / "checkpoints"
        self.members = self.root / "members"
        self.trials = self.root / "trials.json"
        self.metrics = self.root / "metrics.json"
        self.report = self.root / "report.html"
        self.tensorboard = self.root / "tensorboard"
        self.log = self.root / "ray.log" if isinstance(self.root, Path) else None

    @property
    def has_model(self) -> bool:
        return (self.model / description.MANIFEST).is_file()

    def attributes(self, split: str) -> Location:
        return self._attributes / split

    def shards(self, split: str) -> list[Location]:
        return shards_in(self.attributes(split))

    def member(self, manifest: dict[str, Any], config: Config) -> "RunFolder":
        """Where one network of an ensemble is trained. Its name holds all that shapes it, and nothing of the others."""
        inputs = _training_inputs(manifest | {"config": config.model_dump(mode="json")})
        # A local model's digest is listed under its setting or under its path.
        digests = manifest["models_sha256"].items()
        local = sorted({value for key, value in digests if key in inputs or key in inputs.values()})
        return RunFolder(self.members / fingerprint([inputs, local]), self._attributes)

    def predictions(self, split: str) -> Location:
        return self.root / "predictions" / f"{split}.jsonl"

    def manifest(self) -> dict[str, Any] | None:
        path = self.root / MANIFEST
        return read_versioned(path, FORMAT_VERSION) if path.is_file() else None

    @contextmanager
    def claim(self, manifest: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for these inputs. Unfinished training for others is dropped; a trained model never is."""
        with held(self.root, MANIFEST, manifest):
            self._drop_stale(self.manifest() or manifest, manifest)
            write_json(self.root / MANIFEST, manifest)
            yield

    def _drop_stale(self, old: dict[str, Any], new: dict[str, Any]) -> None:
        if changed := changed_inputs(old, new):
            if self.has_model:
                raise InputError(
                    f"{self.root} holds a model trained with different {', '.join(changed)}; "
                    "choose another --out, or delete this one"
                )
            remove(self.checkpoints)
            remove(self.tensorboard)
        if not self.has_model or old["config"]["tune"] != new["config"]["tune"]:
            remove(self.trials)
        if not self.trials.exists() or old["sha256"] != new["sha256"]:
            remove(self.metrics)
            remove(self.report)


def describe_inputs(
    config: Config, data: str | None, files: Mapping[str, str], models: Mapping[str, str]
) -> dict[str, Any]:
    """A manifest. `files` and `models` are the digests of the data and of the local models."""
    return {
        "format_version": FORMAT_VERSION,
        "data": data,
        "sha256": dict(files),
        "models_sha256": dict(models),
        "config": config.model_dump(mode="json"),
    }


def changed_inputs(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What differs between two manifests and would give another model."""
    before, after = _training_inputs(old), _training_inputs(new)
    changed = {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
    models = old.get("models_sha256", {})
    return sorted(changed | {key for key, value in models.items() if new["models_sha256"].get(key) != value})


@contextmanager
def held(root: Location, name: str, manifest: dict[str, Any]) -> Iterator[None]:
    """Make the folder ours, and keep other commands out. An object store has no lock."""
    refuse_foreign(root, name)
    if not (root / name).is_file():
        write_json(root / name, manifest)
    if not isinstance(root, Path):
        yield
        return
    lock = FileLock(root / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{root} is in use by another command") from None
    try:
        remove_drafts(root)
        yield
    finally:
        lock.release()


def _training_inputs(manifest: dict[str, Any]) -> dict[str, Any]:
    # Through `Config`, so that a setting added since the run was made counts as its default.
    config = Config.model_validate(manifest["config"])
    label_set = config.data.label_set
    data = {
        f"{name} data": value
        for name, value in manifest["sha256"].items()
        if name != "test" or label_set == "all_splits"
    }
    settings = dict(flatten(config.model_dump(include=_SECTIONS_THAT_SHAPE_A_MODEL)))
    return data | {"data.label_set": label_set} | settings
