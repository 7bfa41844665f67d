"""The search for θc, θs and the decision threshold, on a run's cached dev evidence. It repeats no encoder pass."""

from dataclasses import replace

from lrn_ray.config import Config, Thresholds
from lrn_ray.decider import DevScores
from lrn_ray.evidence import Evidence
from lrn_ray.files import write_json
from lrn_ray.model.description import Description
from lrn_ray.run_folder import RunFolder
from lrn_ray.shards import read_examples

Trial = dict[str, float]


def load_dev(run: RunFolder, description: Description) -> DevScores:
    examples = read_examples(run.shards("dev"))
    return DevScores(Evidence.load(run.dev_scores), examples, description.labels, description.decider.rule)


class ThresholdSearch:
    def __init__(self, run: RunFolder, config: Config) -> None:
        self._run, self._config = run, config
        self._description = Description.load(run.model)
        self.dev = load_dev(run, self._description)
        self.ranges: dict[str, tuple[float, float]] = {
            name: getattr(config.tune, name) for name in Thresholds.model_fields
        }
        # The search starts from the best point of the grid that chose the epoch.
        first = self.dev.fit_with_best_decision(Thresholds())[0].thresholds
        self.start = {name: min(max(value, self.ranges[name][0]), self.ranges[name][1]) for name, value in first}

    def run_here(self) -> list[Trial]:
        """With Optuna alone, for a caller that is itself a trial of Ray Tune."""
        import optuna

        def objective(trial: optuna.Trial) -> float:
            values = {name: trial.suggest_float(name, *bounds, log=True) for name, bounds in self.ranges.items()}
            return self.dev.f1(Thresholds(**values))

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=self._config.train.seed)
        )
        study.enqueue_trial(self.start)
        study.optimize(objective, self._config.tune.trials)
        return [{**trial.params, "dev_f1": trial.values[0]} for trial in study.trials]

    def finish(self, trials: list[Trial]) -> Trial:
        """Writes the winners into the model folder, and every trial into the run. Returns the best trial."""
        best = max(trials, key=lambda trial: trial["dev_f1"])
        decider, dev_f1 = self.dev.fit(Thresholds(**{name: best[name] for name in self.ranges}))
        replace(self._description, decider=decider, dev_f1=dev_f1).save(self._run.model)
        write_json(self._run.trials, trials)
        return best
