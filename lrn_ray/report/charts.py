"""The report's charts."""

import html
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import optuna
import plotly.graph_objects as go
from optuna.distributions import FloatDistribution

from lrn_ray.config import Config, Thresholds
from lrn_ray.decider import DevScores
from lrn_ray.metrics import Scores
from lrn_ray.search.folder import Trial
from lrn_ray.search.space import Range, Space

# Liu et al. 2021, tables 2 to 4. They apply to Ultra-Fine alone.
_PAPER_F1 = {
    "dev": {"total": 44.9, "general": 77.1, "fine": 53.0, "ultra_fine": 32.5},
    "test": {"total": 45.4, "general": 77.1, "fine": 54.1, "ultra_fine": 32.8},
}
_PAPER_CORRECT_BY_SHOTS = [110, 67, 94]
_SYMBOLS = {"theta_c": "θc", "theta_s": "θs", "decision": "decision"}
_SWEEP = (0.0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0)
_HEAT_MAP_LABELS = 20


def _figure(title: str, x: str | None, y: str | None, *traces: Any) -> go.Figure:
    return go.Figure(traces).update_layout(
        title=title,
        xaxis_title=x,
        yaxis_title=y,
        template="plotly_white",
        height=400,
        margin={"l": 50, "r": 20, "t": 80, "b": 50},
        legend={"orientation": "h", "y": 1.1},
    )


def _bars(name: str, x: Collection[str], y: Collection[float]) -> go.Bar:
    return go.Bar(name=name, x=list(x), y=list(y), texttemplate="%{y:.3~r}")


def tiers(scores: Scores, split: str) -> go.Figure:
    names = [name for name in _PAPER_F1[split] if name in scores]
    figure = _figure(
        f"Macro F1 on {split}", None, "F1", _bars("this run", names, [scores[name]["f1"] for name in names])
    )
    if "ultra_fine" in scores:
        figure.add_trace(_bars("the paper, on Ultra-Fine", names, _PAPER_F1[split].values()))
    return figure


def rare_labels(scores: Scores, split: str) -> go.Figure:
    shots = scores["shots"]
    ours = _bars("this run", shots, [row["correct"] for row in shots.values()])
    figure = _figure(f"Rare labels on {split}", "times seen in training", "correct predictions", ours)
    if "ultra_fine" in scores:
        figure.add_trace(_bars("the paper, on Ultra-Fine", shots, _PAPER_CORRECT_BY_SHOTS))
    return figure.update_xaxes(type="category")


def learning(history: Sequence[dict[str, Any]]) -> go.Figure:
    loss = go.Scatter(name="training loss", y=[loss for epoch in history for loss in epoch["losses"]], x0=1)
    ends = np.cumsum([len(epoch["losses"]) for epoch in history])
    dev = go.Scatter(name="dev F1", x=ends, y=[epoch["dev_f1"] for epoch in history], yaxis="y2", mode="lines+markers")
    figure = _figure("Learning curves", "step", "loss", loss, dev)
    return figure.update_layout(
        yaxis2={"title": "F1", "overlaying": "y", "side": "right", "showgrid": False, "range": [0, 100]}
    )


def calibration(scores: np.ndarray, targets: np.ndarray) -> go.Figure:
    bins = np.minimum(scores * 10, 9).astype(int)
    members = [bins == number for number in np.unique(bins)]
    observed = go.Scatter(
        name="this run",
        x=[scores[member].mean() for member in members],
        y=[targets[member].mean() for member in members],
        text=[f"{member.sum()} labels" for member in members],
        mode="lines+markers",
    )
    ideal = go.Scatter(name="ideal", x=[0, 1], y=[0, 1], mode="lines", line={"dash": "dot", "color": "grey"})
    return _figure("Calibration on dev, where it was fitted", "score", "share that is right", observed, ideal)


def thresholds(dev: DevScores, chosen: Thresholds) -> go.Figure:
    lines = []
    for name in ("theta_c", "theta_s"):
        values = sorted({*_SWEEP, getattr(chosen, name)})
        f1 = [dev.f1(chosen.model_copy(update={name: value})) for value in values]
        lines.append(go.Scatter(name=_SYMBOLS[name], x=values, y=f1, mode="lines+markers"))
    return _figure("Dev F1 as one threshold moves", "threshold", "F1", *lines)


def threshold_importance(trials: Sequence[dict[str, float]]) -> go.Figure:
    spans = {name: [trial[name] for trial in trials] for name in _SYMBOLS}
    ranges = {_SYMBOLS[name]: FloatDistribution(min(span), max(span), log=True) for name, span in spans.items()}
    tried = [({symbol: trial[name] for name, symbol in _SYMBOLS.items()}, trial["dev_f1"]) for trial in trials]
    return _importance("threshold", ranges, tried)


def search(trials: Sequence[Trial], space: Space, base: Config) -> list[go.Figure]:
    """Each trial's curve, dev F1 against each setting, and how much each setting matters."""
    scored = [trial for trial in trials if trial.state != "failed" and trial.curve]
    curves = [
        go.Scatter(name=str(trial.number), x=list(dict(trial.curve)), y=list(dict(trial.curve).values()))
        for trial in scored
    ]
    figures = [_figure("Each trial's best dev F1 so far", "epoch", "F1", *curves).update_xaxes(dtick=1)]
    distributions = space.distributions(base)
    for key in distributions:
        values = space.space.get(key)
        marks = [
            go.Scatter(
                name=state,
                x=[trial.point[key] if isinstance(values, Range) else _text(trial.point[key]) for trial in group],
                y=[trial.dev_f1 for trial in group],
                mode="markers",
                marker_size=10,
            )
            for state in ("complete", "stopped")
            if (group := [trial for trial in scored if trial.state == state])
        ]
        scale = ("log" if values.log else "linear") if isinstance(values, Range) else "category"
        figures.append(_figure(f"Dev F1 by {key}", None, "F1", *marks).update_xaxes(type=scale))
    tried = [(space.encode(trial.point), trial.curve[-1][1]) for trial in scored]
    return [*figures, _importance("setting", distributions, tried)]


def _importance(what: str, ranges: dict[str, Any], tried: Sequence[tuple[dict[str, Any], float]]) -> go.Figure:
    shares = dict.fromkeys(ranges, 0.0)
    if len({dev_f1 for _, dev_f1 in tried}) > 1:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="maximize")
        study.add_trials(
            optuna.trial.create_trial(params=values, distributions=ranges, value=dev_f1) for values, dev_f1 in tried
        )
        shares |= optuna.importance.get_param_importances(study)
    title = f"Importance of each {what} in {len(tried)} trials"
    return _figure(title, None, "share", _bars("share", shares, shares.values()))


def _text(value: Any) -> str:
    return html.escape(str(value), quote=False)  # Plotly reads tags in its text


def cooccurrence(gold: Sequence[Collection[str]], predicted: Sequence[Collection[str]]) -> list[go.Figure]:
    """Heat maps over the commonest gold labels, on one scale."""
    names = [name for name, _ in Counter(label for row in gold for label in row).most_common(_HEAT_MAP_LABELS)]
    shown = list(map(_text, names))
    figures = []
    for title, rows in (("Gold", gold), ("Predicted", predicted)):
        present = np.array([[name in row for name in names] for row in rows], dtype=float)
        shares = present.T @ present / present.sum(0).clip(min=1)[:, None]
        heat = go.Heatmap(x=shown, y=shown, z=shares, zmin=0, zmax=1, colorscale="Blues")
        figure = _figure(f"{title} labels on dev: P(column | row)", None, None, heat)
        figures.append(
            figure.update_layout(height=520)
            .update_xaxes(type="category", dtick=1)
            .update_yaxes(type="category", dtick=1, autorange="reversed")
        )
    return figures
