import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
import yaml

from lrn_ray.records import as_record, parse_row

ROOT = Path(__file__).parent.parent
LRN = [sys.executable, "-m", "lrn_ray"]
PUBLIC_DATA = Path(os.environ.get("LRN_DATA", ROOT.parent / "shared" / "data"))
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="set LRN_DATA to the public data sets")


def lrn(*arguments, code=0, prefix=(), **options):
    command = [*prefix, *LRN, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=400, **options)
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    return result


def lrn_here(*arguments):
    """The command in this process, which saves importing torch again. It must not start Ray. Returns its output."""
    from typer.testing import CliRunner

    from lrn_ray.cli import app

    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def parse_record(fields, default_id="1", origin="file:1"):
    return as_record(parse_row(fields, default_id, origin))


def train_here(config, labels, examples, folder, checkpoint=None):
    """A model folder, trained without Ray and with the training rows as dev."""
    from lrn_ray.epochs import Epochs
    from lrn_ray.shards import examples_table, write_table

    write_table(folder / "train.parquet", examples_table(examples))
    epochs = Epochs(config, labels, [folder / "train.parquet"], [folder / "train.parquet"], checkpoint)
    list(epochs)
    epochs.save(folder)
    return folder / "model"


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


@contextmanager
def started(*arguments, **options):
    """The command as a process, which is killed at the end if it still runs."""
    # A shell's background job, such as CI, passes on an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [*LRN, *map(str, arguments)]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listen, **options) as process:
        watchdog = threading.Timer(400, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            with suppress(psutil.NoSuchProcess):
                process.kill()


def wait_for(process, start):
    """The next line of its standard error that starts so."""
    lines = []
    for line in process.stderr:
        if line.startswith(start):
            return line
        lines.append(line)
    pytest.fail(f"it ended without {start!r}:\n{''.join(lines)}")


def wait_until(condition, process, pause=0.1):
    while not (found := condition()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(pause)
    return found


def actors(process, name):
    """Ray's processes under this one whose titles hold the name."""
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            title = " ".join(child.cmdline())
            found += [child] * (title.startswith("ray::") and name in title)
    return found


def assert_all_end(processes):
    _, alive = psutil.wait_procs(processes, timeout=20)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def weights(model):
    from safetensors.torch import load

    return load((model / "reasoning.safetensors").read_bytes()) | load(
        (model / "encoder/model.safetensors").read_bytes()
    )


def stored(folder, name):
    return json.loads((folder / name).read_bytes())


def trained_here(run, folder):
    """The model that a run's settings and attributes give without Ray, and without a pause."""
    from lrn_ray.config import Config
    from lrn_ray.epochs import Epochs
    from lrn_ray.model.description import Description
    from lrn_ray.run_folder import RunFolder

    run = RunFolder(run)
    config, labels = Config.model_validate(run.manifest()["config"]), Description.load(run.model).labels
    epochs, best = Epochs(config, labels, run.shards("train"), run.shards("dev")), -1
    for metrics in epochs:
        if metrics and metrics["dev_f1"] > best:
            best = metrics["dev_f1"]
            epochs.save(folder)
    return folder / "model"
