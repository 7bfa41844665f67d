"""Own labels without training, beside `pipeline("zero-shot-classification")` with facebook/bart-large-mnli.

    python benchmarks/own_labels.py MODEL GOLD LABELS [--mentions 330] [--sample 30]

Gold and predicted labels count with their parents. The pipeline gives its best label, and is scored on a sample in
bf16 with all of a mention's labels in one batch. It is timed so, and also as it comes: in fp32, a label at a time.
"""

import argparse
import json
import random
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
import transformers

from lrn_ray import EntityTyper
from lrn_ray.formats import read_records
from lrn_ray.labels import phrase, read_label_names
from lrn_ray.metrics import score
from lrn_ray.records import Record
from lrn_ray.taxonomy import lineage, with_parents
from lrn_ray.templates import tidy


def wording(label: str) -> str:
    """`/person/other` is "other person"."""
    steps = [phrase(step) for step in lineage(label)]
    return f"other {steps[-2] if steps[:-1] else 'thing'}" if steps[-1] == "other" else steps[-1]


def entail(
    records: Sequence[Record], names: list[str], dtype: torch.dtype, batch: int
) -> tuple[list[list[str]], float]:
    pipeline = transformers.pipeline("zero-shot-classification", "facebook/bart-large-mnli", dtype=dtype)
    by_wording = {wording(name): name for name in reversed(names)}
    pipeline("Warm up.", ["test"])
    started, found = time.perf_counter(), []
    for record in records:
        mention = tidy(record.mention).replace("{", "(").replace("}", ")")
        template = f"In this sentence, {mention} is a {{}}."
        ranked = pipeline(tidy(record.text), list(by_wording), hypothesis_template=template, batch_size=batch)
        found.append([by_wording[ranked["labels"][0]]])
    return found, len(records) / (time.perf_counter() - started)


def f1(records: Sequence[Record], found: Sequence[Collection[str]]) -> float:
    pairs = (
        (with_parents(record.labels or ()), with_parents(labels))
        for record, labels in zip(records, found, strict=False)
    )
    return score(pairs)["total"]["f1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("gold", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--mentions", type=int, default=330)
    parser.add_argument("--sample", type=int, default=30)
    parser.add_argument("--adapted", help="a model that `lrn run --init` adapted to these labels")
    options = parser.parse_args()
    names = read_label_names(options.labels)
    records = random.Random(0).sample(list(read_records(options.gold, labelled=True)), options.mentions)
    mentions = [{"text": record.text, "start": record.start, "end": record.end} for record in records]

    typer = EntityTyper.from_pretrained(options.model)
    typer.predict("[[This]] loads the masked LM.")
    started = time.perf_counter()
    ours = [found.labels for found in typer.predict(mentions, labels=names)]
    rate = len(records) / (time.perf_counter() - started)
    theirs, batched_rate = entail(records[: options.sample], names, torch.bfloat16, len(names))
    _, plain_rate = entail(records[:1], names, torch.float32, 1)
    figures = {
        "f1": f1(records, ours),
        "f1_on_sample": f1(records[: options.sample], ours),
        "pipeline_f1_on_sample": f1(records, theirs),
        "per_second": round(rate, 1),
        "times_the_pipeline": round(rate / plain_rate),
        "times_the_pipeline_batched_in_bf16": round(rate / batched_rate),
    }
    if options.adapted:
        adapted = EntityTyper.from_pretrained(options.adapted).predict(mentions)
        figures["adapted_f1"] = f1(records, [found.labels for found in adapted])
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
