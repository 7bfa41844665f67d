"""Time, peak memory and the actors' share of the cores, for any `lrn` command. Linux only.

python benchmarks/measure.py predict corpus.jsonl --model MODEL --out types.parquet
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

LRN = [sys.executable, "-m", "lrn_ray"]


def family(root: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return []


def memory(root: psutil.Process) -> int:
    """Proportional set size of a process and its descendants, which counts shared pages once."""
    total = 0
    for process in family(root):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


@dataclass
class Usage:
    seconds: float = 0.0
    peak: int = 0
    actor_seconds: dict[int, float] = field(default_factory=dict)

    def sample(self, root: psutil.Process) -> None:
        self.peak = max(self.peak, memory(root))
        for process in family(root):
            with suppress(psutil.Error):
                if "_ShardWorker" in " ".join(process.cmdline()):
                    self.actor_seconds[process.pid] = sum(process.cpu_times()[:2])

    def figures(self) -> dict[str, float]:
        share = sum(self.actor_seconds.values()) / self.seconds / len(os.sched_getaffinity(0))
        return {"seconds": round(self.seconds, 1), "peak_gib": round(self.peak / 2**30, 2), "actors": round(share, 3)}


@contextmanager
def watched(root: psutil.Process) -> Iterator[Usage]:
    """Samples often at first, and later every 10 seconds, as sampling takes time from the work."""
    usage, done, started = Usage(), threading.Event(), time.perf_counter()

    def watch() -> None:
        while not done.wait(min(10, 0.5 + (time.perf_counter() - started) / 10)):
            usage.sample(root)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield usage
    finally:
        usage.seconds = time.perf_counter() - started
        done.set()
        thread.join()
        usage.sample(root)


def measure(*arguments: Any, **options: Any) -> Usage:
    with psutil.Popen([*LRN, *map(str, arguments)], **options) as process, watched(process) as usage:
        if code := process.wait():
            raise subprocess.CalledProcessError(code, f"lrn {arguments[0]}")
    return usage


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]).figures()))
