"""Accuracy, time and peak memory of a whole `lrn run`.

python benchmarks/ultrafine.py --data ultrafine --out runs/ultrafine [RECIPE] [--set KEY=VALUE]
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def memory(root: psutil.Process) -> int:
    """Proportional set size of a process and its descendants, which counts shared pages once. Linux only."""
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    known, others = parser.parse_known_args()
    if known.out.exists():
        parser.error(f"{known.out} exists, and a resumed run would not time the whole job")
    started, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-m", "lrn_ray", "run", "--out", known.out, *others]) as run:
        while run.poll() is None:
            peak = max(peak, memory(run))
            time.sleep(2)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, "lrn run")
    test = json.loads((known.out / "metrics.json").read_text())["test"]
    figures = {
        "test_f1": test["total"]["f1"],
        "ultra_fine_f1": test["ultra_fine"]["f1"],
        "correct_unseen": test["shots"]["0"]["correct"],
        "minutes": round((time.perf_counter() - started) / 60, 1),
        "peak_gib": round(peak / 2**30, 2),
    }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
