"""`lrn preprocess` beside `pipeline("fill-mask")` called a sentence at a time in fp32.

    python benchmarks/attributes.py FILE...

Ours is timed as a whole command, with Ray's start and the loading of models. The pipeline is timed warm, on a
random sample of the same rows, half before our run and half after, and is given whole sentences.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from itertools import chain, islice
from pathlib import Path

import torch
import transformers

from lrn_ray.attributes.extractor import PIECES_PER_ATTRIBUTE, AttributeExtractor, Fill
from lrn_ray.config import AttributeConfig, ComputeConfig
from lrn_ray.formats import read_records
from lrn_ray.records import Record
from lrn_ray.shards import read_examples, shards_in
from lrn_ray.templates import render, tidy


def fill_mask(pipeline: transformers.Pipeline, template: str, records: list[Record]) -> tuple[list[Fill], float]:
    parts = ((record.text[: record.start], record.mention, record.text[record.end :]) for record in records)
    texts = [f" {pipeline.tokenizer.mask_token}".join(render(template, *map(tidy, part))) for part in parts]
    pipeline(texts[0])
    started = time.perf_counter()
    results = [pipeline(text) for text in texts]
    seconds = time.perf_counter() - started
    return [[(fill["token"], fill["score"]) for fill in result] for result in results], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--mentions", type=int, default=20_000)
    parser.add_argument("--sample", type=int, default=400)
    options = parser.parse_args()
    sources = chain(*map(read_records, options.files))
    records = list(islice(sources, options.mentions))
    rows = random.Random(0).sample(range(len(records)), options.sample)
    sample, half = [records[row] for row in rows], options.sample // 2

    config = AttributeConfig()
    (template,) = config.templates
    pipeline = transformers.pipeline(
        "fill-mask", config.masked_lm, dtype=torch.float32, top_k=config.top_k * PIECES_PER_ATTRIBUTE
    )
    early, early_seconds = fill_mask(pipeline, template, sample[:half])
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "mentions.jsonl"), Path(scratch, "attributes")
        source.write_text("".join(json.dumps({"text": r.text, "start": r.start, "end": r.end}) + "\n" for r in records))
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "lrn_ray", "preprocess", source, "--out", out], check=True)
        ours = len(records) / (time.perf_counter() - started)
        examples = read_examples(shards_in(out))
    late, late_seconds = fill_mask(pipeline, template, sample[half:])
    theirs = len(sample) / (early_seconds + late_seconds)

    fold = AttributeExtractor(config, ComputeConfig(precision="fp32")).fold
    expected = [fold([fill]).keys() for fill in early + late]
    shared = sum(len(words & examples[row].context.keys()) for words, row in zip(expected, rows, strict=True))
    figures = {
        "mentions": len(examples),
        "ours_per_second": round(ours, 1),
        "pipeline_per_second": round(theirs, 2),
        "ratio": round(ours / theirs, 2),
        "top_10_same_percent": round(100 * shared / sum(map(len, expected)), 1),
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
