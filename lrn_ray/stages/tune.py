"""Ray Tune with Optuna: search θc, θs and the decision threshold on cached dev scores.

This module imports Ray, so import it after `Cluster.start`.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ray import tune
from ray.tune.search.optuna import OptunaSearch

from lrn_ray.config import Config, Thresholds
from lrn_ray.decider import DevScores
from lrn_ray.evidence import Evidence
from lrn_ray.files import write_json
from lrn_ray.model.description import Description
from lrn_ray.run_folder import RunFolder
from lrn_ray.shards import read_examples
from lrn_ray.terminal import console, progress


def tune_thresholds(run: RunFolder, config: Config) -> None:
    """Writes the winners into the model folder, and every trial into `run.trials`."""
    description = Description.load(run.model)
    records = [example.record for example in read_examples(run.shards("dev"))]
    dev = DevScores(Evidence.load(run.dev_scores), records, description.labels, description.decider.rule)
    ranges = {name: getattr(config.tune, name) for name in Thresholds.model_fields}
    # The search starts from the default θc and θs at their best decision threshold.
    first = dev.fit_with_best_decision(Thresholds())[0].thresholds
    start = {name: min(max(value, ranges[name][0]), ranges[name][1]) for name, value in first}
    with (
        progress("Tuning", config.tune.trials) as show,
        tempfile.TemporaryDirectory(dir=run.root, prefix=".tune-") as scratch,
    ):
        results = tune.Tuner(
            tune.with_parameters(_trial, dev=dev),
            param_space={name: tune.loguniform(*bounds) for name, bounds in ranges.items()},
            tune_config=tune.TuneConfig(
                metric="dev_f1",
                mode="max",
                search_alg=OptunaSearch(seed=config.train.seed, points_to_evaluate=[start]),
                num_samples=config.tune.trials,
                # A trial takes a fraction of a second, and in sequence the search is repeatable.
                max_concurrent_trials=1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0, callbacks=[_Progress(show)]),
        ).fit()
        if results.errors:
            raise results.errors[0]
        trials = [
            {**result.config, "dev_f1": result.metrics["dev_f1"]}
            for result in results
            if "dev_f1" in (result.metrics or {})
        ]
    if len(trials) < config.tune.trials:
        raise KeyboardInterrupt  # Tune takes Ctrl-C as a request to return early
    best = max(trials, key=lambda trial: trial["dev_f1"])
    decider, dev_f1 = dev.fit(Thresholds(**{name: best[name] for name in ranges}))
    replace(description, decider=decider, dev_f1=dev_f1).save(run.model)
    write_json(run.trials, trials)
    console.print("θc {theta_c:.3f}, θs {theta_s:.3f}, decision {decision:.3f}: dev F1 {dev_f1:.2f}".format(**best))


def _trial(thresholds: dict[str, float], dev: DevScores) -> dict[str, float]:
    return {"dev_f1": dev.f1(Thresholds(**thresholds))}


class _Progress(tune.Callback):
    def __init__(self, show: Callable[[int], None]) -> None:
        self._show = show
        self._done = 0

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        self._done += 1
        self._show(self._done)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, and a progress bar cannot be
