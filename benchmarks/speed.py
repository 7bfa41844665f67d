"""Accuracy, rate, latency and peak memory of each model through each interface, beside `pipeline("fill-mask")`.

    python benchmarks/speed.py NAME=MODEL... --corpus FILES --gold TEST [--plot docs/accuracy_and_speed.png]

The mentions are all the phrases in the corpus, shuffled, and no row repeats. A long text has a row's sentence amid
about 4,000 characters of others. A size that would take over --seconds runs on the sample that its line states, but
the first model's command is always run in full.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import psutil
from measure import LRN, measure, watched

from lrn_ray.chunks import chunks
from lrn_ray.config import AttributeConfig
from lrn_ray.formats import Source
from lrn_ray.phrase_rules import find_phrases

Mention = dict[str, Any]
Cells = dict[str, list[Mention]]
Timings = dict[str, tuple[float, int]]
"""For each cell, its seconds and its peak bytes."""

PUBLISHED = {"LRN as published": 45.4, "Best published": 52.1}
CLIENTS, REQUEST_MENTIONS, LONE_CALLS, BASELINE_CALLS = 4, 32, 9, 100


def corpus_mentions(files: list[Path]) -> list[Mention]:
    rows = chain(*(Source(file, documents=True, unique_ids=False).rows() for file in files))
    spans = {(row.text, start, end): None for row in rows for _, start, end in find_phrases(row.text)}
    mentions = [{"text": text, "start": start, "end": end} for text, start, end in spans]
    random.Random(0).shuffle(mentions)
    return mentions


def lengthened(mentions: list[Mention]) -> list[Mention]:
    rows = []
    for number, mention in enumerate(mentions):
        before, after = (
            " ".join(mentions[(number + side * k) % len(mentions)]["text"] for k in range(1, 13)) for side in (-1, 1)
        )
        shift = len(before) + 1
        text = f"{before} {mention['text']} {after}"
        rows.append({"text": text, "start": mention["start"] + shift, "end": mention["end"] + shift})
    return rows


def timed(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def time_cells(
    cells: Cells, call: Callable[[list[Mention]], Any], process: psutil.Process, spare: list[Mention]
) -> Timings:
    """For an interface that stays loaded. One mention's time is the median of several."""
    timings = {}
    for name, rows in cells.items():
        batches = [[row] for row in spare[:LONE_CALLS]] if len(rows) == 1 else [rows]
        with watched(process) as usage:
            seconds = statistics.median(timed(partial(call, batch)) for batch in batches)
        timings[name] = seconds, usage.peak
    return timings


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def baseline_rate(mentions: list[Mention]) -> float:
    """A sentence a call, in fp32, warm."""
    import torch
    import transformers

    pipeline = transformers.pipeline("fill-mask", AttributeConfig().masked_lm, dtype=torch.float32, top_k=10)
    texts = [f"{row['text'][: row['start']]}[MASK]{row['text'][row['end'] :]}" for row in mentions]
    pipeline(texts[0])
    return len(texts) / timed(lambda: [pipeline(text) for text in texts])


def through_python(model: str, wanted: Cells, spare: list[Mention], seconds: float) -> tuple[Cells, Timings, str]:
    """It goes first, and cuts each cell to what this model can do in the time."""
    from lrn_ray import EntityTyper

    typer = EntityTyper.from_pretrained(model)
    typer.predict(spare[-8:])
    room = int(seconds * 24 / timed(partial(typer.predict, spare[-32:-8])))
    cells: Cells = {}
    for name, rows in wanted.items():
        sample = rows[: room // 3 if "long" in name else room]
        if sample not in cells.values():
            cells[name] = sample
    timings = time_cells(cells, typer.predict, psutil.Process(), spare)
    return cells, timings, profile(typer, spare[LONE_CALLS:][: room // 2])


def profile(typer: Any, mentions: list[Mention]) -> str:
    """The fine-tuned encoders against a large matrix product, and the share of the time outside any encoder."""
    import torch

    from lrn_ray.int8.products import Product
    from lrn_ray.masked_lm import Encoder

    tuned = [network.encoder for network in typer._networks]
    seconds, operations, forward = {True: 0.0, False: 0.0}, [], Encoder.forward

    tokens: Counter[str] = Counter()

    def clocked(encoder: Encoder, packed: Any, *arguments: Any) -> Any:
        tokens.update(real=int(packed.real.sum()), all=len(packed.ids))
        started = time.perf_counter()
        states = forward(encoder, packed, *arguments)
        seconds[encoder in tuned] += time.perf_counter() - started
        return states

    Encoder.forward = clocked
    for linear in (part for encoder in tuned for part in encoder.layers.modules() if hasattr(part, "in_features")):
        linear.register_forward_hook(lambda layer, _, output: operations.append(2 * output.numel() * layer.in_features))
    total = timed(partial(typer.predict, mentions))
    # The filler tokens that round a batch's shape do not count.
    rate, dtype = sum(operations) * tokens["real"] / tokens["all"] / seconds[True] / 1e9, tuned[0].dtype
    square = torch.randn(2048, 2048, dtype=dtype)

    def share(multiply: Callable[[], Any]) -> str:
        limit = 2 * 2048**3 / statistics.median(timed(multiply) for _ in range(25)) / 1e9
        return f"{rate / limit:.0%} of a matrix product's {limit:.0f}"

    shares = f"{share(partial(torch.nn.functional.linear, square, square))} in {dtype}"
    if not any(isinstance(part, torch.nn.Linear) for part in tuned[0].layers.modules()):
        shares += f", {share(partial(Product(square.float(), None), square.to(torch.uint8)))} in int8"
    return f"encoder {rate:.0f} GFLOP/s, {shares}; {1 - sum(seconds.values()) / total:.0%} of the time outside encoders"


def through_command(model: str, cells: Cells) -> Timings:
    """The whole command, with its imports and, for many mentions, Ray's start."""
    timings = {}
    for name, rows in cells.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            usage = measure(
                "predict", "in.jsonl", "--model", model, "--out", "out.jsonl", cwd=folder, stderr=subprocess.DEVNULL
            )
        timings[name] = usage.seconds, usage.peak
        if usage.actor_seconds:
            print(f"{name} through the command: the actors had {usage.figures()['actors']:.0%} of the cores' time")
    return timings


def through_ray_data(model: str, cells: Cells) -> Timings:
    """`predict_dataset` on a running Ray. Each call starts its actors and loads the model."""
    from lrn_ray.stages.cluster import Cluster

    timings = {}
    with Cluster(None) as cluster:
        cluster.start()
        import ray.data

        from lrn_ray import predict_dataset

        for name, rows in cells.items():
            settings = {"compute.shard_rows": min(500, max(1, len(rows) // 2))}
            with watched(psutil.Process()) as usage:
                predict_dataset(
                    ray.data.from_items(rows, override_num_blocks=1 + len(rows) // 100), model, settings=settings
                ).materialize()
            timings[name] = usage.seconds, usage.peak
    return timings


def through_http(model: str, cells: Cells, spare: list[Mention]) -> Timings:
    import aiohttp

    async def send(rows: list[Mention]) -> None:
        async def client(bodies: Iterator[list[Mention]]) -> None:
            for body in bodies:
                async with session.post("v1/types", json={"mentions": body}, raise_for_status=True) as response:
                    await response.read()

        async with aiohttp.ClientSession(url) as session:
            await asyncio.gather(*map(client, [chunks(rows, REQUEST_MENTIONS)] * CLIENTS))

    with psutil.Popen([*LRN, "serve", "--model", model, "--port=0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving at")).split()[2]
            return time_cells(cells, lambda rows: asyncio.run(send(rows)), server, spare)
        finally:
            server.send_signal(signal.SIGTERM)


def test_f1(model: str, gold: Path) -> float:
    """As the model's run scored it, or else on GOLD."""
    metrics = Path(model).parent / "metrics.json"
    scores = json.loads(metrics.read_text()).get("test") if metrics.exists() else None
    command = [*LRN, "evaluate", str(gold), "--model", model, "--json"]
    return (scores or json.loads(subprocess.check_output(command)))["total"]["f1"]


def plot(points: dict[str, tuple[float, float]], baseline: float, path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(6.4, 3.4), layout="constrained")
    axes.set(xscale="log", xlabel="Mentions a second, at best", ylabel="Macro F1 on Ultra-Fine's test split")
    axes.margins(0.12)
    axes.xaxis.set_major_formatter("{x:g}")
    for name, point in points.items():
        axes.scatter(*point, color="tab:blue")
        axes.annotate(name, point, (0, 6), textcoords="offset points", ha="center")
    for name, f1 in PUBLISHED.items():
        axes.axhline(f1, color="grey", linestyle=":")
        axes.text(0.99, f1, name, transform=axes.get_yaxis_transform(), color="grey", ha="right", va="bottom")
    axes.axvline(baseline, color="grey", linestyle="--")
    axes.text(baseline, 0.25, " fill-mask pipeline", transform=axes.get_xaxis_transform(), color="grey")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="NAME=MODEL")
    parser.add_argument("--corpus", type=Path, nargs="+", required=True)
    parser.add_argument("--gold", type=Path, required=True)
    parser.add_argument("--large", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--python-only", nargs="+", default=[], metavar="NAME", help="for the slowest models")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    mentions = corpus_mentions(options.corpus)
    if len(mentions) < options.large:
        parser.error(f"the corpus holds only {len(mentions):,} mentions")
    wanted = {"1": mentions[:1], "1,000": mentions[:1000], f"{options.large:,}": mentions[: options.large]}
    wanted["1,000 long"] = lengthened(mentions[1000:2000])
    spare, baselines, points = mentions[::-1][:20_000], [in_own_process(baseline_rate, mentions[:BASELINE_CALLS])], {}
    print("| Model | Interface | Size | Run on | Seconds | A second | Peak GiB |\n|---|---|---|---|---|---|---|")
    for name, _, model in (entry.partition("=") for entry in options.models):
        model = str(Path(model).resolve())
        cells, python, profiled = in_own_process(through_python, model, wanted, spare, options.seconds)
        runs = {
            "python": (cells, lambda _, python=python: python),
            "command": (cells if points else wanted, partial(through_command, model)),
            "ray": (cells, partial(in_own_process, through_ray_data, model)),
            "http": (cells, partial(through_http, model, spare=spare)),
        }
        rates = []
        for interface in ["python"] if name in options.python_only else runs:
            rows, run = runs[interface]
            for size, (seconds, peak) in run(rows).items():
                rates.append(len(rows[size]) / seconds)
                figures = f"{len(rows[size]):,} | {seconds:.3g} | {rates[-1]:.3g} | {peak / 2**30:.1f}"
                print(f"| {name} | {interface} | {size} | {figures} |", flush=True)
        points[name] = max(rates), test_f1(model, options.gold)
        print(f"{name}: test F1 {points[name][1]}; {profiled}", flush=True)
    baselines.append(in_own_process(baseline_rate, mentions[BASELINE_CALLS : 2 * BASELINE_CALLS]))
    baseline = statistics.harmonic_mean(baselines)
    runtime = timed(partial(subprocess.run, [LRN[0], "-c", "import torch; from transformers import BertModel"]))
    print(f'pipeline("fill-mask"): {baseline:.3g} a second (before {baselines[0]:.3g}, after {baselines[1]:.3g})')
    print(f"importing torch and transformers' BertModel: {runtime:.2g} s")
    if options.plot:
        plot(points, baseline, options.plot)


if __name__ == "__main__":
    main()
