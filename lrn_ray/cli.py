"""The `lrn` command. Each command imports what it needs, so that `--help` is quick."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lrn_ray.errors import InputError
from lrn_ray.terminal import console, print_scores

if TYPE_CHECKING:
    from lrn_ray.config import ComputeConfig

app = typer.Typer(
    help="Tell what a mention is, with the Label Reasoning Network on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Recipe = Annotated[Path | None, typer.Argument(help="A YAML file of settings.", show_default=False)]
Input = Annotated[Path, typer.Argument(metavar="INPUT", help="JSON lines: native, Choi, Onoe or Ren.")]
Data = Annotated[
    str | None,
    typer.Option(
        help="A folder with train.*, dev.* and optionally test.* and types.txt; or ultrafine, to download it.",
        show_default="the bundled sample",
    ),
]
RunOut = Annotated[Path, typer.Option("--out", help="The run folder. The same command again resumes.")]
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
    out: RunOut, recipe: Recipe = None, data: Data = None, settings: Settings = None, address: Address = None
) -> None:
    """Preprocess, train, tune and evaluate."""
    from lrn_ray.config import load_config
    from lrn_ray.files import read_json
    from lrn_ray.run_folder import RunFolder
    from lrn_ray.stages.run import run_until

    config, folder = load_config(recipe, settings or ()), RunFolder(out)
    run_until("evaluate", config, data, folder, address)
    metrics = read_json(folder.metrics)
    print_scores(metrics["dev"], "dev (calibration was fitted on it)")
    if "test" in metrics:
        print_scores(metrics["test"], "test")
    console.print(f"The model is in {out / 'model'}, and the report in {out / folder.report.name}")
    if data is None:
        _show_examples(folder.model, config.compute)


@app.command()
def preprocess(
    source: Input,
    out: Annotated[Path, typer.Option(help="The folder for the Parquet files.")],
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Extract attributes into Parquet."""
    from lrn_ray.config import load_config
    from lrn_ray.formats import read_records
    from lrn_ray.hub import pin_attributes
    from lrn_ray.stages import preprocess as stage
    from lrn_ray.stages.cluster import Cluster

    config = load_config(None, settings or ())
    with Cluster(address) as cluster:
        stage.preprocess(
            cluster, [stage.Job(source, read_records(source), out)], pin_attributes(config.attributes), config.compute
        )
    console.print(f"The attributes are in {out}")


@app.command()
def train(
    out: RunOut, recipe: Recipe = None, data: Data = None, settings: Settings = None, address: Address = None
) -> None:
    """Train a model, after extracting any attributes that the run folder lacks."""
    from lrn_ray.config import load_config
    from lrn_ray.run_folder import RunFolder
    from lrn_ray.stages.run import run_until

    run_until("train", load_config(recipe, settings or ()), data, RunFolder(out), address)
    console.print(f"The model is in {out / 'model'}. Next: lrn tune --out {shlex.quote(str(out))}")


@app.command()
def tune(
    out: RunOut, recipe: Recipe = None, data: Data = None, settings: Settings = None, address: Address = None
) -> None:
    """Search the thresholds of a run's model. The recipe and the data default to the run's own."""
    from lrn_ray.config import load_config
    from lrn_ray.run_folder import RunFolder
    from lrn_ray.stages.run import run_until

    folder = RunFolder(out)
    manifest = folder.manifest()
    if manifest is None and recipe is None and data is None:
        raise InputError(f"{out} is not a run folder; run `lrn train` first, or give --data")
    stored = manifest or {}
    config = load_config(recipe, settings or (), stored.get("config"))
    run_until("tune", config, data or stored.get("data"), folder, address)
    console.print(f"The tuned model is in {out / 'model'}")


@app.command()
def predict(
    source: Input,
    model: Annotated[Path, typer.Option(help="A model folder.")],
    out: Annotated[
        Path | None, typer.Option(help="JSON lines, or Parquet by extension.", show_default="standard output")
    ] = None,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Type each mention of a file."""
    from lrn_ray.formats import read_records
    from lrn_ray.output import write_predictions
    from lrn_ray.stages.predict import predicted

    if out and out.is_dir():
        raise InputError(f"--out {out} is a folder; name a file")
    if out and out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out {out} would overwrite the input")
    # Beside the output, where a cluster's workers can be expected to see it.
    scratch = next(folder for folder in (out or Path("-")).resolve().parents if folder.exists()) if address else None
    with predicted(read_records(source), model, _compute(settings), address, scratch) as tables:
        write_predictions(tables, out)


@app.command()
def evaluate(
    gold: Annotated[Path, typer.Argument(help="Labelled mentions.")],
    model: Annotated[Path | None, typer.Option(help="A model folder to predict with.")] = None,
    predictions: Annotated[Path | None, typer.Option(help="Predictions, matched to GOLD by id.")] = None,
    types: Annotated[Path | None, typer.Option(help="The label set. Ultra-Fine's gives its tiers.")] = None,
    training: Annotated[
        Path | None, typer.Option("--train", help="The training file, for counts of rare labels.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Score a model, or its predictions, against gold labels."""
    from lrn_ray.formats import read_predicted_labels, read_records
    from lrn_ray.labels import LabelSet, read_label_names
    from lrn_ray.metrics import pair_by_id, score

    names = read_label_names(types) if types else None
    allowed = set(names) if names else None
    seen = LabelSet.count(record.labels or () for record in read_records(training, labelled=True)) if training else None
    if predictions and not model:
        found = read_predicted_labels(predictions, allowed)
    elif model and not predictions:
        from lrn_ray.model.description import Description
        from lrn_ray.stages.predict import predicted

        labels = Description.load(model).labels
        names, seen = names or list(labels.names), seen or labels
        records = read_records(gold, labelled=True, allowed=allowed)
        with predicted(records, model, _compute(settings), address, Path.cwd() if address else None) as tables:
            found = {
                row["id"]: tuple(entry["label"] for entry in row["types"])
                for table in tables
                for row in table.to_pylist()
            }
    else:
        raise InputError("give either --model or --predictions")
    pairs = pair_by_id(read_records(gold, labelled=True, allowed=allowed), found)
    scores = score(pairs, names or (), seen.count_by_name if seen else None)
    if as_json:
        print(json.dumps(scores, indent=1))
    else:
        print_scores(scores, gold.name)


def _compute(settings: list[str] | None) -> "ComputeConfig":
    from lrn_ray.config import load_config

    for setting in settings or ():
        if not setting.strip().startswith("compute."):
            raise InputError(f"--set {setting}: a trained model takes only compute.* settings")
    return load_config(None, settings or ()).compute


def _show_examples(model: Path, compute: "ComputeConfig") -> None:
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
