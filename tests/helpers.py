import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent
LRN = [sys.executable, "-m", "lrn_ray"]
PUBLIC_DATA = Path(os.environ.get("LRN_DATA", ROOT.parent / "shared" / "data"))
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="set LRN_DATA to the public data sets")


def lrn(*arguments, code=0, prefix=(), **options):
    command = [*prefix, *LRN, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=400, **options)
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    return result


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_recipe(path, masked_lms):
    recipe = {
        "attributes": {"masked_lm": masked_lms["bert"], "max_tokens": 48},
        "model": {
            "encoder": masked_lms["modernbert"],
            "max_tokens": 64,
            "decoder": {"hidden_size": 16, "label_embedding_size": 8, "candidates": 32, "max_steps": 8},
            "graph": {"vectors": masked_lms["bert"]},
        },
        "train": {"epochs": 2, "encoder_rate": 3e-3, "offset_rate": 1e-2, "frozen_layers": 0},
        "tune": {"trials": 6},
        "compute": {"precision": "fp32", "shard_rows": 100},
    }
    path.write_text(yaml.safe_dump(recipe))
    return path


def assert_same_types(first, second, tolerance=2e-3):
    """Predictions as dictionaries, equal but for rounding."""
    assert [row["id"] for row in first] == [row["id"] for row in second]
    for one, other in zip(first, second, strict=True):
        scores = [{entry["label"]: entry["score"] for entry in row["types"]} for row in (one, other)]
        assert scores[0] == pytest.approx(scores[1], abs=tolerance)
