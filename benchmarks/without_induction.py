"""A run's scores with its induced labels dropped. Under the paper's rule, that is the decoder alone.

python benchmarks/without_induction.py RUN
"""

import argparse
import json
from pathlib import Path

from lrn_ray.metrics import pair_by_id, score
from lrn_ray.run_folder import RunFolder
from lrn_ray.shards import stream_examples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = RunFolder(parser.parse_args().run)
    for split in ("dev", "test"):
        rows = map(json.loads, run.predictions(split).read_bytes().splitlines())
        deduced = ((row["id"], [t["label"] for t in row["types"] if t["source"] == "deductive"]) for row in rows)
        gold = (example.record for example in stream_examples(run.shards(split)))
        print(split, score(pair_by_id(gold, deduced))["total"])


if __name__ == "__main__":
    main()
