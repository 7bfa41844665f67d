"""Ray Tune with Optuna: search θc, θs and the decision threshold on cached dev scores.

This module imports Ray, so import it after `Cluster.start`.
"""

import tempfile
from collections.abc import Callable
from typing import Any

from ray import tune
from ray.tune.search.optuna import OptunaSearch

from lrn_ray.config import Config, Thresholds
from lrn_ray.decider import DevScores
from lrn_ray.run_folder import RunFolder
from lrn_ray.stages.cluster import this_node_resource
from lrn_ray.terminal import console, progress
from lrn_ray.thresholds import ThresholdSearch


def tune_thresholds(run: RunFolder, config: Config) -> None:
    search = ThresholdSearch(run, config)
    with progress("Tuning", config.tune.trials) as show:
        results = run_trials(
            tune.with_parameters(_trial, dev=search.dev),
            tune.TuneConfig(
                metric="dev_f1",
                mode="max",
                search_alg=OptunaSearch(seed=config.train.seed, points_to_evaluate=[search.start]),
                num_samples=config.tune.trials,
                # A trial takes a fraction of a second, and in sequence the search is repeatable.
                max_concurrent_trials=1,
                reuse_actors=True,
            ),
            {name: tune.loguniform(*bounds) for name, bounds in search.ranges.items()},
            [_Progress(show)],
        )
    if errors := [result.error for result in results if result.error]:
        raise errors[0]
    trials = [
        {**result.config, "dev_f1": result.metrics["dev_f1"]}
        for result in results
        if "dev_f1" in (result.metrics or {})
    ]
    if len(trials) < config.tune.trials:
        raise KeyboardInterrupt  # Tune takes Ctrl-C as a request to return early
    best = search.finish(trials)
    console.print("θc {theta_c:.3f}, θs {theta_s:.3f}, decision {decision:.3f}: dev F1 {dev_f1:.2f}".format(**best))


def run_trials(
    trial: Callable[..., Any], config: tune.TuneConfig, space: dict[str, Any] | None = None, callbacks: Any = None
) -> list[Any]:
    """Trials run on this node and hold no core. They outlive other nodes, and Tune's files need no shared disk."""
    with tempfile.TemporaryDirectory(prefix="lrn-tune-", ignore_cleanup_errors=True) as scratch:
        # The retries are for a killed process.
        failures = tune.FailureConfig(max_failures=2)
        return list(
            tune.Tuner(
                tune.with_resources(trial, this_node_resource()),
                param_space=space,
                tune_config=config,
                run_config=tune.RunConfig(
                    storage_path=scratch, verbose=0, callbacks=callbacks, failure_config=failures
                ),
            ).fit()
        )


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
