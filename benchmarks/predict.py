"""Prediction times through Python and the command line, and how much a mention's batch moves its scores.

python benchmarks/predict.py MODEL FILE
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from lrn_ray import EntityTyper
from lrn_ray.formats import read_records


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return call(), time.perf_counter() - started


def command_seconds(model: Path, mentions: list[dict[str, Any]], *options: str) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        print(*map(json.dumps, mentions), sep="\n", file=file, flush=True)
        command = [sys.executable, "-m", "lrn_ray", "predict", file.name, "--model", str(model), *options]
        return round(timed(partial(subprocess.run, command, check=True, capture_output=True))[1], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--mentions", type=int, default=400)
    options = parser.parse_args()
    records = islice(read_records(options.file), options.mentions)
    mentions = [{"text": record.text, "start": record.start, "end": record.end} for record in records]
    typer = EntityTyper.from_pretrained(options.model)
    typer.predict("[[This]] loads the masked LM.")
    together, seconds = timed(partial(typer.predict, mentions))
    alone = [timed(partial(typer.predict, mention)) for mention in mentions[:50]]
    shifts = [
        abs(one.score - other.score)
        for ((single,), _), batched in zip(alone, together, strict=False)
        for one in single.types
        for other in batched.types
        if one.label == other.label
    ]
    halves = f"--set=compute.shard_rows={(len(mentions) + 1) // 2}"
    figures = {
        "python_per_second": round(len(mentions) / seconds, 1),
        "python_one_mention_ms": round(1000 * statistics.median(seconds for _, seconds in alone)),
        "batch_shift_mean": round(statistics.mean(shifts), 4),
        "batch_shift_max": round(max(shifts), 4),
        "command_one_mention_seconds": command_seconds(options.model, mentions[:1]),
        "command_seconds": command_seconds(options.model, mentions),
        "ray_data_seconds": command_seconds(options.model, mentions, "--set=compute.ray_from_rows=0", halves),
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
