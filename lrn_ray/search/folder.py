"""The folder of a search: its trials so far, and the best of them."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import yaml
from pydantic import BaseModel, Field

from lrn_ray.config import Config
from lrn_ray.dotted import flatten, nested
from lrn_ray.errors import InputError
from lrn_ray.files import fingerprint, read_versioned, write_json, write_text
from lrn_ray.model import description
from lrn_ray.output import spreadsheet_cell
from lrn_ray.run_folder import FORMAT_VERSION, RunFolder, changed_inputs, held
from lrn_ray.search.space import Point, Space
from lrn_ray.storage import Location, copy, remove

MANIFEST = "search.json"
# These may change between the commands of one search.
_FREE = {"trials", "parallel"}


class Trial(BaseModel):
    number: int
    point: Point
    state: Literal["running", "stopped", "complete", "failed"] = "running"
    curve: list[tuple[int, float]] = Field(default_factory=list)
    """The best dev F1 so far, by epoch. A complete trial's last one is after its threshold search."""
    error: str | None = None

    @property
    def dev_f1(self) -> float | None:
        return self.curve[-1][1] if self.curve else None


class SearchFolder:
    def __init__(self, root: Location, space: Space) -> None:
        self.root, self.space = root.resolve(), space
        self.trials: list[Trial] = []
        self._manifest: dict[str, Any] = {}

    @contextmanager
    def claim(self, manifest: dict[str, Any]) -> Iterator[None]:
        """Hold the folder, and take up its trials. Those of other inputs are never mixed in or dropped."""
        self._manifest = manifest | {"space": self.space.model_dump(mode="json", exclude=_FREE), "trials": []}
        with held(self.root, MANIFEST, self._manifest):
            old = read_versioned(self.root / MANIFEST, FORMAT_VERSION)
            changed = changed_inputs(old, self._manifest)
            changed += ["search space"] * (old["space"] != self._manifest["space"])
            changed += ["tune settings"] * (old["config"]["tune"] != manifest["config"]["tune"])
            self.trials = [] if changed else [Trial.model_validate(trial) for trial in old["trials"]]
            if changed and any(trial["state"] in ("complete", "stopped") for trial in old["trials"]):
                raise InputError(
                    f"{self.root} holds a search with different {', '.join(changed)}; choose another --out"
                )
            if changed:
                remove(self.root / "trials")
            if old["sha256"] != manifest["sha256"]:
                remove(RunFolder(self.root).metrics)
            self.save()
            yield

    def run(self, config: Config, trial: Trial | None = None) -> RunFolder:
        """A trial's run folder, or the search's own. All with the same attribute settings share their Parquet."""
        attributes = self.root / "attributes" / fingerprint(config.attributes.model_dump(mode="json"), 8)
        return RunFolder(self._trial_root(trial) if trial else self.root, attributes)

    def stop_sign(self, trial: Trial) -> Location:
        return self._trial_root(trial) / "stopped"

    @property
    def best(self) -> Trial | None:
        complete = [trial for trial in self.trials if trial.state == "complete"]
        return max(complete, key=lambda trial: trial.dev_f1 or 0, default=None)

    def save(self) -> None:
        write_json(self.root / MANIFEST, self._manifest | {"trials": [trial.model_dump() for trial in self.trials]})

    def free_space(self) -> None:
        """Only the best trial keeps its weights."""
        for trial in self.trials:
            run = RunFolder(self._trial_root(trial))
            if trial.state != "running":
                remove(run.checkpoints)
                if trial is not self.best:
                    remove(run.model)

    def write_table(self) -> None:
        keys = list(dict.fromkeys(key for trial in self.trials for key in trial.point))
        rows: list[list[Any]] = [["trial", "state", "epochs", "dev_f1", *keys, "error"]]
        for trial in self.trials:
            epochs, dev_f1 = trial.curve[-1] if trial.curve else (0, None)
            rows.append([trial.number, trial.state, epochs, dev_f1, *map(trial.point.get, keys), trial.error])
        table = io.StringIO()
        csv.writer(table).writerows(map(spreadsheet_cell, row) for row in rows)
        write_text(self.root / "trials.csv", table.getvalue())

    def publish(self, best: Trial, config: Config) -> None:
        """Make the folder a run of the best trial, and write the recipe that gives it."""
        source, target = self.run(config, best), self.run(config)
        remove(target.metrics)
        copy(source.model, target.model, description.MANIFEST)
        for name in ("dev_scores", "history", "trials"):
            copy(getattr(source, name), getattr(target, name))
        defaults = dict(flatten(Config().model_dump(mode="json")))
        settings = flatten(config.model_dump(mode="json", exclude={"compute"}))
        recipe = nested((key, value) for key, value in settings if value != defaults[key])
        write_text(self.root / "best.yaml", yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True))

    def _trial_root(self, trial: Trial) -> Location:
        return self.root / "trials" / str(trial.number)
