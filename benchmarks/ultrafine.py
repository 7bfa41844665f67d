"""Accuracy, time and peak memory of a whole `lrn run`, for one seed or as the mean and spread of several.

python benchmarks/ultrafine.py --data ultrafine --out runs/seeds [--seeds 0 1 2] [RECIPE] [--set KEY=VALUE]
"""

import argparse
import json
import statistics
from pathlib import Path

from measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    known, others = parser.parse_known_args()
    rows = []
    for seed in known.seeds:
        out = known.out / str(seed)
        if out.exists():
            parser.error(f"{out} exists, and a resumed run would not time the whole job")
        usage = measure("run", "--out", out, f"--set=train.seed={seed}", *others)
        test = json.loads((out / "metrics.json").read_text())["test"]
        rows.append(
            {
                "test_f1": test["total"]["f1"],
                "ultra_fine_f1": test["ultra_fine"]["f1"],
                "correct_unseen": test["shots"]["0"]["correct"],
                "calibration_error": test["calibration_error"],
                "minutes": round(usage.seconds / 60, 1),
                "peak_gib": usage.figures()["peak_gib"],
            }
        )
    for name in rows[0]:
        values = [row[name] for row in rows]
        spread = f" ± {statistics.stdev(values):.3g} of {values}" if len(values) > 1 else ""
        print(f"{name}: {statistics.mean(values):.4g}{spread}")


if __name__ == "__main__":
    main()
