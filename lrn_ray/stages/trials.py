"""Ray Tune over Ray Train runs: Optuna's TPE suggests settings, and ASHA stops the trials that fall behind.

This module imports Ray, so import it after `Cluster.start`.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from lrn_ray.config import Config
from lrn_ray.files import write_text
from lrn_ray.plan import Plan, pin
from lrn_ray.search.folder import SearchFolder, Trial
from lrn_ray.stages.cluster import Cluster, Pool, input_error_behind
from lrn_ray.stages.run import extract
from lrn_ray.stages.tune import run_trials
from lrn_ray.terminal import console
from lrn_ray.thresholds import ThresholdSearch

# Trials that TPE draws at random before it models the rest. Optuna's 10 suits cheaper trials.
_RANDOM_TRIALS = 4
_DRAWS_FOR_A_NEW_POINT = 50
_MOST_EPOCHS = 10_000


def run_search(cluster: Cluster, folder: SearchFolder, config: Config, plan: Plan) -> None:
    space, workers = folder.space, config.compute.train_workers or 1
    wanted = 1 if any(key.startswith("attributes.") for key in space.space) else space.parallel
    everyone = cluster.pool(
        config.compute, wanted and wanted * workers, 1, space.count * workers, whole_gpus=workers > 1
    )
    if everyone.size < workers:
        everyone = cluster.pool(config.compute, workers, 1, workers, whole_gpus=True)
    searcher = _Searcher(folder, config)
    job = _Job(cluster.address, folder, config, plan, replace(everyone, size=workers))
    run_trials(
        tune.with_parameters(_trial, job=job),
        tune.TuneConfig(
            metric="dev_f1",
            mode="max",
            search_alg=searcher,
            scheduler=_Halving(folder) if space.grace_epochs else None,
            num_samples=max(space.count, len(folder.trials)),
            max_concurrent_trials=everyone.size // workers,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
    )
    if not searcher.is_finished:
        raise KeyboardInterrupt  # Tune takes Ctrl-C as a request to return early
    folder.free_space()


class _Halving(ASHAScheduler):
    """Asks a trial to stop. Tune would kill it, and its Train run would keep its cores."""

    def __init__(self, folder: SearchFolder) -> None:
        space, self._folder = folder.space, folder
        super().__init__("epoch", max_t=_MOST_EPOCHS, grace_period=space.grace_epochs, reduction_factor=space.reduction)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> Any:
        reported = Trial.model_validate_json(result["trial"])
        if super().on_trial_result(tune_controller, trial, result) == self.STOP and reported.state == "running":
            write_text(self._folder.stop_sign(reported), "")
        return self.CONTINUE


class _Searcher(OptunaSearch):
    """Keeps the folder's record of trials.

    A resumed search suggests the recorded points again. Finished ones only repeat their curves, from which Optuna and
    ASHA rebuild their state, so nothing of theirs has to be stored.
    """

    def __init__(self, folder: SearchFolder, config: Config) -> None:
        space, recorded = folder.space, [trial.point for trial in folder.trials]
        # With the same seed, a resumed search would draw its first points again.
        sampler = optuna.samplers.TPESampler(seed=config.train.seed + len(recorded), n_startup_trials=_RANDOM_TRIALS)
        super().__init__(space.distributions(config), "dev_f1", "max", sampler=sampler)
        for point in (*recorded, *space.first_points[len(recorded) :]):
            self._ot_study.enqueue_trial(space.encode(point))
        self._folder, self._suggested, self._is_exhausted = folder, 0, False
        self._running: dict[str, Trial] = {}

    @property
    def is_finished(self) -> bool:
        return not self._running and (self._is_exhausted or self._suggested >= self._folder.space.count)

    def suggest(self, trial_id: str) -> Any:
        trials = self._folder.trials
        for _ in range(_DRAWS_FOR_A_NEW_POINT):
            point = self._folder.space.decode(super().suggest(trial_id))
            if all(point != trial.point for trial in trials[: self._suggested]):
                break
            self._ot_study.tell(self._ot_trials.pop(trial_id), state=optuna.trial.TrialState.FAIL)
        else:
            self._is_exhausted = True
            return self.FINISHED
        if self._suggested == len(trials):
            trials.append(Trial(number=len(trials) + 1, point=point))
            self._folder.save()
        self._running[trial_id] = trials[self._suggested]
        self._suggested += 1
        return {"trial": self._running[trial_id].model_dump_json()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial = self._running.get(trial_id)
        if trial and trial.state in ("running", "failed") and result["epoch"]:
            trial.curve = Trial.model_validate_json(result["trial"]).curve
            self._folder.save()
            console.print(f"Trial {trial.number}, epoch {result['epoch']}: dev F1 {result['dev_f1']:.2f}")

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        trial = self._running.pop(trial_id)
        if trial.state in ("running", "failed"):
            if error or not result:
                trial.state, trial.error = "failed", "its process kept dying"
            else:
                ended = Trial.model_validate_json(result["trial"])
                trial.curve, trial.error = ended.curve, ended.error
                trial.state = "stopped" if ended.state == "running" else ended.state
            self._folder.save()
            self._folder.free_space()
            outcome = trial.error or f"dev F1 {trial.dev_f1:.2f}"
            console.print(f"Trial {trial.number} {trial.state}: {outcome}  {json.dumps(trial.point)}")
        failed = trial.state == "failed"
        super().on_trial_complete(trial_id, None if failed else {"dev_f1": trial.dev_f1}, failed)

    def save(self, checkpoint_path: str) -> None:
        """The folder holds the state."""


@dataclass(frozen=True)
class _Job:
    address: str | None
    folder: SearchFolder
    config: Config
    plan: Plan
    pool: Pool


def _trial(suggested: dict[str, str], job: _Job) -> None:
    trial = Trial.model_validate_json(suggested["trial"])
    if trial.state in ("stopped", "complete"):
        for epoch, dev_f1 in trial.curve:
            tune.report({"epoch": epoch, "dev_f1": dev_f1, "trial": suggested["trial"]})
        return
    trial.state, trial.error = "running", None
    try:
        _train(trial, job)
    except Exception as error:  # whatever its settings lead to, the search goes on
        trial.state, trial.error = "failed", (input_error_behind(error) or str(error).strip() or repr(error))[-500:]
        # At epoch 0, ASHA compares it with nothing.
        tune.report({"epoch": 0, "dev_f1": 0, "trial": trial.model_dump_json()})


def _train(trial: Trial, job: _Job) -> None:
    from lrn_ray.stages.train import train

    settings, plan = job.folder.space.settings(trial.point), job.plan
    config = job.config.updated(settings)
    if any(key.startswith("data.") for key in settings):
        plan = Plan.make(config, plan.manifest["data"])
    config = pin(config)[0]
    run, cluster = job.folder.run(config, trial), Cluster.running(job.address)

    def report(epoch: int, dev_f1: float) -> None:
        # Optuna learns from a trial's last result, so each is the best so far.
        earlier = [entry for entry in trial.curve if entry[0] < epoch]
        trial.curve = [
            *earlier,
            (epoch, dev_f1 if trial.state == "complete" else max([dev_f1, *dict(earlier).values()])),
        ]
        tune.report({"epoch": epoch, "dev_f1": trial.dev_f1, "trial": trial.model_dump_json()})

    def goes_on(event: dict[str, Any]) -> bool:
        report(event["epoch"], event["dev_f1"])  # it returns once the scheduler has seen the result
        return not job.folder.stop_sign(trial).exists()

    extract(cluster, run, plan.dataset, config, ("train", "dev"))
    if not run.has_model:
        train(cluster, run, config, plan.labels, job.pool, goes_on)
    if not run.has_model:
        return
    thresholds = ThresholdSearch(run, config)
    best = thresholds.finish(thresholds.run_here())
    trial.state = "complete"
    report(config.train.epochs, best["dev_f1"])
