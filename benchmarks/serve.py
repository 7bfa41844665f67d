"""`lrn serve` on loopback, beside the same model in fp32 behind a plain FastAPI handler, and beside the Python call.

    python benchmarks/serve.py MODEL FILE [--seconds 25] [--overload-seconds 60]

No mention is sent twice to one server, and neither has a cache of results.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from measure import memory

from lrn_ray import EntityTyper
from lrn_ray.formats import read_records

CLIENTS = 32
Mention = dict[str, Any]


def plain_server(model: str, listener: socket.socket, ready: Any) -> None:
    import fastapi
    import uvicorn

    app, typer = fastapi.FastAPI(), EntityTyper.from_pretrained(model, precision="fp32")
    typer.predict("[[This]] loads the masked LM.")

    # Async, so that requests take turns with all cores. In FastAPI's threads they would fight over them.
    @app.post("/v1/types")
    async def types(body: dict[str, Any]) -> dict[str, Any]:
        return {"results": [found.to_dict() for found in typer.predict(body["mentions"])]}

    ready.set()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


async def post(session: aiohttp.ClientSession, mention: Mention) -> str:
    async with session.post("v1/types", json={"mentions": [mention]}) as response:
        await response.read()
        return f"{response.status}{' with Retry-After' * ('Retry-After' in response.headers)}"


async def throughput(url: str, mentions: Iterator[Mention], seconds: float) -> float:
    started = time.perf_counter()

    async def client(session: aiohttp.ClientSession) -> int:
        count = 0
        while time.perf_counter() - started < seconds:
            count += await post(session, next(mentions)) == "200"
        return count

    async with aiohttp.ClientSession(url) as session:
        return sum(await asyncio.gather(*(client(session) for _ in range(CLIENTS)))) / (time.perf_counter() - started)


async def added_latency(url: str, typer: EntityTyper, mentions: list[Mention]) -> tuple[float, float]:
    """The median Python call, and the median of what HTTP adds to it, in milliseconds."""
    calls, added = [], []
    async with aiohttp.ClientSession(url) as session:
        for mention in mentions:
            await asyncio.sleep(0.05)  # until the other process's threads have stopped spinning
            started = time.perf_counter()
            typer.predict(mention)
            calls.append(time.perf_counter() - started)
            await asyncio.sleep(0.05)
            started = time.perf_counter()
            await post(session, mention)
            added.append(time.perf_counter() - started - calls[-1])
    return 1000 * statistics.median(calls), 1000 * statistics.median(added)


async def overload(url: str, mentions: Iterator[Mention], rate: float, seconds: float, server: psutil.Process) -> Any:
    """Requests at a fixed rate, whether or not earlier ones were answered."""
    sent, sizes, started = [], [], time.perf_counter()
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        for number in range(int(rate * seconds)):
            await asyncio.sleep(started + number / rate - time.perf_counter())
            sent.append(asyncio.create_task(post(session, next(mentions))))
            if number % int(rate * 10) == 0:
                sizes.append(asyncio.create_task(asyncio.to_thread(memory, server)))
        outcomes = Counter(map(str, await asyncio.gather(*sent, return_exceptions=True)))
    return {"answers": outcomes, "mib_every_10_seconds": [await size // 2**20 for size in sizes]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--seconds", type=float, default=25)
    parser.add_argument("--overload-seconds", type=float, default=60)
    options = parser.parse_args()
    distinct = list({(record.text, record.start, record.end): None for record in read_records(options.file)})
    rows = [{"text": text, "start": start, "end": end} for text, start, end in distinct]
    random.Random(0).shuffle(rows)

    spawn = multiprocessing.get_context("spawn")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ready = spawn.Event()
        process = spawn.Process(target=plain_server, args=(options.model, listener, ready), daemon=True)
        process.start()
        typer = EntityTyper.from_pretrained(options.model)
        typer.predict("[[This]] loads the masked LM.")
        ready.wait(300)
        plain = asyncio.run(throughput(f"http://127.0.0.1:{listener.getsockname()[1]}/", iter(rows), options.seconds))
        process.kill()

    command = [sys.executable, "-m", "lrn_ray", "serve", "--model", options.model, "--port=0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving at")).split()[2]
            mentions = iter(rows)
            served = asyncio.run(throughput(url, mentions, options.seconds))
            same_rows, started = rows[: int(served * options.seconds)], time.perf_counter()
            typer.predict(same_rows)
            offline = len(same_rows) / (time.perf_counter() - started)
            call, added = asyncio.run(added_latency(url, typer, list(islice(mentions, 50))))
            flooded = asyncio.run(overload(url, mentions, 5 * served, options.overload_seconds, server))
        finally:
            server.send_signal(signal.SIGTERM)
    figures = {
        "served_per_second": round(served, 1),
        "plain_fastapi_per_second": round(plain, 1),
        "offline_per_second": round(offline, 1),
        "times_plain": round(served / plain, 2),
        "share_of_offline": round(served / offline, 2),
        "python_call_ms": round(call),
        "http_adds_ms": round(added, 1),
        "at_5_times_capacity": flooded,
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
