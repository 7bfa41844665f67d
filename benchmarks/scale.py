"""How time and peak memory grow with the corpus, with a tiny random model so that all else shows.

python benchmarks/scale.py --out runs/scale [--sizes 100000 1000000] [--train-rows 800000]
"""

import argparse
import json
import sys
from itertools import cycle, islice
from pathlib import Path

from measure import measure

from lrn_ray.datasets import SAMPLE

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import write_recipe
from tiny_models import FAMILIES, make_masked_lm


def write_corpus(path: Path, size: int) -> Path:
    """The sample's rows over and over, each with its own id and text."""
    rows = [json.loads(line) for line in (SAMPLE / "train.jsonl").read_text(encoding="utf-8").splitlines()]
    with path.open("w", encoding="utf-8") as file:
        for number, row in enumerate(islice(cycle(rows), size)):
            print(json.dumps(row | {"id": number, "text": f"{row['text']} {number}"}), file=file)
    return path


def report(rows: int, *arguments: object) -> None:
    print(arguments[0], rows, measure(*arguments).figures(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sizes", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--train-rows", type=int, default=800_000)
    options = parser.parse_args()
    out, data = options.out, options.out / "data"
    data.mkdir(parents=True)
    models = {family: str(make_masked_lm(family, out / family)) for family in FAMILIES}
    shards = "--set=compute.shard_rows=2000"

    write_corpus(data / "train.jsonl", options.train_rows)
    (data / "dev.jsonl").write_bytes((SAMPLE / "dev.jsonl").read_bytes())
    # A read-out alone, as the other parts of a random model would only add a cost for each row.
    bare = (
        "attributes.templates=[]",
        "attributes.entity=false",
        "model.decoder.enabled=false",
        "model.graph.enabled=false",
    )
    training = [f"--set={setting}" for setting in (*bare, "train.epochs=1", "train.batch_size=512")]
    recipe = write_recipe(out / "tiny.yaml", models)
    report(options.train_rows, "train", recipe, "--data", data, "--out", out / "run", *training, shards)
    for size in options.sizes:
        corpus, masked_lm = write_corpus(out / f"{size}.jsonl", size), f"--set=attributes.masked_lm={models['bert']}"
        report(size, "preprocess", corpus, "--out", out / f"{size}", masked_lm, shards)
        target = out / f"{size}.parquet"
        report(size, "predict", corpus, "--model", out / "run/model", "--out", target, shards)


if __name__ == "__main__":
    main()
