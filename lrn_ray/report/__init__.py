"""The `report.html` of a run or a search: one file that works offline."""

from importlib.resources import files
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from lrn_ray.attributes import Example
from lrn_ray.config import Config
from lrn_ray.evidence import Evidence
from lrn_ray.explanations import explain
from lrn_ray.files import read_json, write_text
from lrn_ray.model.description import Description
from lrn_ray.predictions import EntityType
from lrn_ray.report import charts
from lrn_ray.run_folder import RunFolder
from lrn_ray.search.folder import SearchFolder
from lrn_ray.shards import read_examples
from lrn_ray.thresholds import load_dev

_MAX_CASES = 2000
_CONTEXT_CHARACTERS = 160


def write_report(run: RunFolder, search: SearchFolder | None = None, base: Config | None = None) -> None:
    """For a search, `run` is its best trial and `base` its settings."""
    description, examples = Description.load(run.model), read_examples(run.shards("dev"))
    dev = load_dev(run, description)
    decider, metrics = description.decider, read_json(run.metrics)
    types = decider.types(dev.evidence, description.labels)
    split = "test" if "test" in metrics else "dev"
    gold = [example.record.labels or () for example in examples]
    figures = [
        charts.tiers(metrics[split], split),
        charts.rare_labels(metrics[split], split),
        charts.learning(read_json(run.history)),
        charts.calibration(decider.scores(dev.evidence, description.labels), dev.targets),
        charts.thresholds(dev, decider.thresholds),
        charts.threshold_importance(read_json(run.trials)),
        *charts.cooccurrence(gold, [[found.label for found in row] for row in types]),
    ]
    if search and base:
        figures = [*charts.search(search.trials, search.space, base), *figures]
    cases = [
        _case(example, found, dev.evidence[row : row + 1], description)
        for row, (example, found) in enumerate(zip(examples[:_MAX_CASES], types, strict=False))
    ]
    template = jinja2.Template(files(__name__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        name=run.root.name,
        splits={name: metrics[name] for name in ("dev", "test") if name in metrics},
        description=description,
        plotly=get_plotlyjs(),
        figures=[
            figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False})
            for figure in figures
        ],
        cases=cases,
        search=search,
    )
    write_text(run.report, page)


def _case(example: Example, types: list[EntityType], evidence: Evidence, description: Description) -> dict[str, Any]:
    record = example.record
    return {
        "left": record.text[: record.start][-_CONTEXT_CHARACTERS:],
        "mention": record.mention,
        "right": record.text[record.end :][:_CONTEXT_CHARACTERS],
        "gold": record.labels,
        "types": types,
        "why": explain(
            evidence,
            example,
            description.labels,
            description.decider.thresholds,
            {found.label: found.label for found in types},
        ),
    }
