"""The `lrn` command. Each command imports what it needs, so that `--help` is quick."""

import json
import os
import shlex
import sys
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lrn_ray.errors import InputError
from lrn_ray.storage import Location, locate
from lrn_ray.terminal import console, print_scores

if TYPE_CHECKING:
    from lrn_ray.config import ComputeConfig, Config
    from lrn_ray.inputs import Options
    from lrn_ray.run_folder import RunFolder

app = typer.Typer(
    help="Tell what a mention is, with the Label Reasoning Network on Ray. Any path may be a URI such as s3://…",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

# Paths are taken as strings, as `Path` would fold a URI's two slashes.
Recipe = Annotated[str | None, typer.Argument(help="A YAML file of settings.", show_default=False)]
Input = Annotated[str, typer.Argument(metavar="INPUT", help="A file, a folder, or - for standard input.")]
Format = Annotated[
    Literal["json", "csv", "conll", "parquet", "lines", "text"] | None,
    typer.Option("--format", help="The input's format.", show_default="by its extension and first lines"),
]
Data = Annotated[
    str | None,
    typer.Option(
        help="A folder with train.*, dev.* and optionally test.* and types.txt; or ultrafine, to download it.",
        show_default="the bundled sample",
    ),
]
RunOut = Annotated[str, typer.Option("--out", help="The run folder. The same command again resumes.")]
Init = Annotated[
    str | None, typer.Option(metavar="MODEL", help="Start from this trained model, with the data's labels.")
]
Model = Annotated[str, typer.Option(help="A model folder or a hub id.")]
LabelFile = Annotated[str | None, typer.Option("--labels", metavar="FILE", help="Your own labels, one a line.")]
SkipInvalid = Annotated[bool, typer.Option("--skip-invalid", help="Set bad rows aside in a rejects file, and go on.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")]
Address = Annotated[str | None, typer.Option(help="Join this Ray cluster instead of starting one.")]

_EXAMPLES = (
    "They were arrested by [[FBI agents]].",
    "[[Amara Okafor]] scored twice in the second half.",
    "We flew to [[Lisbon]] for the weekend.",
    "The doctor prescribed [[amoxicillin]] for the infection.",
)


@app.command()
def run(
    out: RunOut,
    recipe: Recipe = None,
    data: Data = None,
    init: Init = None,
    skip_invalid: SkipInvalid = False,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Preprocess, train, tune and evaluate."""
    from lrn_ray.plan import training_config
    from lrn_ray.run_folder import RunFolder
    from lrn_ray.stages.run import run_until

    config, folder = (
        training_config(_optional(recipe), _overrides(settings, skip_invalid, init)),
        RunFolder(locate(out)),
    )
    run_until("evaluate", config, data, folder, address)
    _show_results(folder, locate(out))
    if data is None:
        _show_examples(folder.model, config.compute)


@app.command()
def preprocess(
    source: Input,
    out: Annotated[str, typer.Option(help="The folder for the Parquet files.")],
    kind: Format = None,
    skip_invalid: SkipInvalid = False,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Extract attributes into Parquet."""
    from lrn_ray.formats import Source, opened
    from lrn_ray.hub import pin_attributes
    from lrn_ray.recipes import load_config
    from lrn_ray.stages import preprocess as stage
    from lrn_ray.stages.cluster import Cluster

    config = load_config(None, _overrides(settings, skip_invalid))
    config = config.model_copy(update={"attributes": pin_attributes(config.attributes)})
    with opened(Source(locate(source), kind)) as rows, Cluster(address) as cluster:
        stage.preprocess(cluster, {locate(out): rows}, config)
    console.print(f"The attributes are in {out}")


@app.command()
def train(
    out: RunOut,
    recipe: Recipe = None,
    data: Data = None,
    init: Init = None,
    skip_invalid: SkipInvalid = False,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Train a model, after extracting any attributes that the run folder lacks."""
    from lrn_ray.plan import training_config
    from lrn_ray.run_folder import RunFolder
    from lrn_ray.stages.run import run_until

    config = training_config(_optional(recipe), _overrides(settings, skip_invalid, init))
    run_until("train", config, data, RunFolder(locate(out)), address)
    console.print(f"The model is in {locate(out) / 'model'}. Next: lrn tune --out {shlex.quote(out)}")


@app.command()
def tune(
    out: RunOut,
    recipe: Recipe = None,
    space: Annotated[
        str | None, typer.Option(metavar="FILE", help="Search these settings, training in each trial.")
    ] = None,
    data: Data = None,
    init: Init = None,
    skip_invalid: SkipInvalid = False,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Search the thresholds of a run's model, whose recipe and data are the defaults; or with --space, any settings."""
    from lrn_ray.plan import training_config
    from lrn_ray.run_folder import RunFolder

    folder, overrides = RunFolder(locate(out)), _overrides(settings, skip_invalid, init)
    if space:
        from lrn_ray.search.space import Space
        from lrn_ray.stages.search import search

        config = training_config(_optional(recipe), overrides)
        search(config, data, Space.read(locate(space), config), folder.root, address)
        _show_results(folder, locate(out))
        console.print("Beside them are best.yaml and trials.csv")
        return
    from lrn_ray.stages.run import run_until

    stored = folder.manifest() or {}
    if not stored and recipe is None and data is None:
        raise InputError(f"{out} is not a run folder; run `lrn train` first, or give --data")
    config = training_config(_optional(recipe), overrides, None if recipe else stored.get("config"))
    run_until("tune", config, data or stored.get("data"), folder, address)
    console.print(f"The tuned model is in {locate(out) / 'model'}")


@app.command()
def distill(
    teacher: Annotated[str, typer.Option(help="The model to learn from: a folder or a hub id.")],
    corpus: Annotated[list[str], typer.Option(metavar="FILES", help="Unlabelled text: files or folders.")],
    out: RunOut,
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    recipe: Annotated[str | None, typer.Option(help="A YAML file of settings.")] = None,
    kind: Format = None,
    skip_invalid: SkipInvalid = False,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Train a small, fast student on a teacher's scores for the mentions in a corpus."""
    from lrn_ray.formats import Source, opened
    from lrn_ray.plan import student_config
    from lrn_ray.stages import distill as stage

    config = student_config(_optional(recipe), _overrides(settings, skip_invalid))
    with ExitStack() as stack:
        sources = [
            stack.enter_context(opened(Source(locate(name), kind, documents=True, unique_ids=False)))
            for name in (*corpus, *(more or ()))
        ]
        stage.distill(teacher, sources, config, locate(out), address)
    console.print(f"The student is in {locate(out) / 'model'}")


@app.command()
def predict(
    source: Input,
    model: Model,
    out: Annotated[
        str | None,
        typer.Option(help="JSON lines, or by extension Parquet, CSV or TSV.", show_default="standard output"),
    ] = None,
    labels: LabelFile = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add the reasoning behind the types.")] = False,
    kind: Format = None,
    skip_invalid: SkipInvalid = False,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Type each mention. In a text without a span, the mentions are found first."""
    from lrn_ray.formats import Source, opened
    from lrn_ray.output import refuse_foreign_file, write_predictions
    from lrn_ray.shards import count_rows, read_table
    from lrn_ray.stages.predict import predicted

    config, target = _inference_config(settings, skip_invalid, ("compute", "mentions")), _optional(out)
    if target:
        refuse_foreign_file(target, locate(source))
    with (
        opened(Source(locate(source), kind, documents=True)) as rows,
        predicted(rows, model, _options(labels, explain), config, address, target) as shards,
    ):
        write_predictions(lambda: map(read_table, shards), target)
        if not count_rows(shards):
            console.print("No mention was found")


@app.command()
def evaluate(
    gold: Annotated[str, typer.Argument(help="Labelled mentions.")],
    model: Annotated[str | None, typer.Option(help="A model folder or a hub id to predict with.")] = None,
    predictions: Annotated[str | None, typer.Option(help="Predictions, matched to GOLD by id.")] = None,
    labels: LabelFile = None,
    types: Annotated[str | None, typer.Option(help="The label set. Ultra-Fine's gives its tiers.")] = None,
    training: Annotated[
        str | None, typer.Option("--train", help="The training file, for counts of rare labels.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    kind: Format = None,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Score a model, or its predictions, against gold labels."""
    from lrn_ray.formats import Source, opened, read_predicted_labels
    from lrn_ray.labels import LabelSet, read_label_names
    from lrn_ray.metrics import pair_by_id, score
    from lrn_ray.taxonomy import with_parents

    if bool(model) == bool(predictions):
        raise InputError("give either --model or --predictions")
    names, options = read_label_names(locate(types)) if types else None, _options(labels, False)
    allowed, seen = set(names) if names else None, None
    if training:
        rows = Source(locate(training), labelled=True, unique_ids=False).records()
        seen = LabelSet.count(record.labels or () for record in rows)
    with ExitStack() as stack:
        source = stack.enter_context(opened(Source(locate(gold), kind, labelled=True, allowed=allowed)))
        found: Iterable[tuple[str, Collection[str]]]
        if model:
            from lrn_ray.model.description import Description, find_model
            from lrn_ray.shards import predicted_labels, read_table
            from lrn_ray.stages.predict import predicted

            if not labels:
                own = Description.load(find_model(model)).labels
                names, seen = names or list(own.names), seen or own
            config = _inference_config(settings, False, ("compute",))
            found = predicted_labels(
                map(read_table, stack.enter_context(predicted(source, model, options, config, address)))
            )
        else:
            found = read_predicted_labels(locate(str(predictions)), allowed)
        pairs = pair_by_id(source.records(), found)
        if labels:
            pairs = ((with_parents(right), with_parents(given)) for right, given in pairs)
        scores = score(pairs, names or (), seen.count_by_name if seen else None)
    if as_json:
        print(json.dumps(scores, indent=1))
    else:
        print_scores(scores, locate(gold).name)


@app.command()
def serve(
    model: Model,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key in LRN_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    labels: LabelFile = None,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Answer over HTTP, with a page to try it on, until Ctrl-C."""
    from lrn_ray.stages.serve import serve_until_stopped

    config = _inference_config(settings, False, ("compute", "mentions", "serve"))
    serve_until_stopped(model, _options(labels, False).labels, config, host, port, address)


def _optional(name: str | None) -> Location | None:
    return locate(name) if name else None


def _overrides(settings: list[str] | None, skip_invalid: bool, init: str | None = None) -> list[str]:
    return [*(settings or ()), *["data.skip_invalid=true"] * skip_invalid, *[f"train.init={init}"] * bool(init)]


def _inference_config(settings: list[str] | None, skip_invalid: bool, sections: tuple[str, ...]) -> "Config":
    from lrn_ray.recipes import load_config

    for setting in settings or ():
        if setting.strip().partition(".")[0] not in sections:
            raise InputError(f"--set {setting}: a trained model takes only {'.*, '.join(sections)}.* settings")
    return load_config(None, _overrides(settings, skip_invalid))


def _options(labels: str | None, explain: bool) -> "Options":
    from lrn_ray.inputs import Options
    from lrn_ray.taxonomy import Taxonomy

    return Options(Taxonomy.read(locate(labels)) if labels else None, explain)


def _show_results(folder: "RunFolder", out: Location) -> None:
    from lrn_ray.files import read_json

    metrics = read_json(folder.metrics)
    print_scores(metrics["dev"], "dev (calibration was fitted on it)")
    if "test" in metrics:
        print_scores(metrics["test"], "test")
    console.print(f"The model is in {out / 'model'}, and the report in {out / folder.report.name}")


def _show_examples(model: Location, compute: "ComputeConfig") -> None:
    from lrn_ray.predictor import EntityTyper

    print("\nThe sample is small and model-labelled, so this model is only a demonstration:")
    for text, prediction in zip(_EXAMPLES, EntityTyper(model, compute).predict(_EXAMPLES), strict=True):
        print(f"  {text}\n      " + ", ".join(f"{found.label} {found.score:.2f}" for found in prediction.types))
    command = os.path.relpath(sys.argv[0]) if Path(sys.argv[0]).name == "lrn" else "lrn"
    print(f"\nNext, train on all 10,331 types:\n  {shlex.quote(command)} run --data ultrafine --out runs/ultrafine")


def main() -> None:
    try:
        app(prog_name="lrn")
    except InputError as error:
        console.print(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        console.print(f"error: {error}")
        sys.exit(1)
