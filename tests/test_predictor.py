import json
import os
import resource
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_types, lrn, lrn_here, read_lines, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st

from lrn_ray import EntityTyper, InputError
from lrn_ray.config import Thresholds
from lrn_ray.datasets import SAMPLE
from lrn_ray.decider import Decider
from lrn_ray.labels import LabelSet
from lrn_ray.model.description import Description
from lrn_ray.model.network import LabelReasoningNetwork
from lrn_ray.model.weights import load_network, save_network
from lrn_ray.output import write_predictions
from lrn_ray.shards import predictions_table

TEXTS = [
    "They were arrested by [[FBI agents]].",
    "😀 cafe\u0301\u00a0[[東京]]\u2028で [MASK] <mask> [SEP]",
    "The team won. " * 3000 + "[[She]] left.",
]


def dicts(predictions):
    return [prediction.to_dict() for prediction in predictions]


def test_a_prediction_has_the_text_as_given_and_ranked_types(typer):
    for text, prediction in zip(TEXTS, typer.predict(TEXTS), strict=True):
        assert prediction.text == text.replace("[[", "").replace("]]", "")
        assert f"[[{prediction.text[prediction.start : prediction.end]}]]" in text
        scores = [found.score for found in prediction.types]
        assert scores and scores == sorted(scores, reverse=True) and 0 <= scores[-1] <= scores[0] <= 1
        assert set(prediction.labels) <= set(typer.labels)


def test_the_result_is_always_a_list(typer):
    assert typer.predict([]) == []
    assert typer.predict(TEXTS[0]) == typer.predict(
        [{"text": "They were arrested by FBI agents.", "mention": "FBI agents"}]
    )


def test_a_result_does_not_depend_on_its_batch(typer):
    mentions = [{"id": str(number), "text": text} for number, text in enumerate(TEXTS)]
    assert_same_types(dicts(typer.predict(mentions)), [typer.predict(mention)[0].to_dict() for mention in mentions])


def test_bf16_stays_close_to_fp32(model, typer):
    exact, rounded = (
        t.predict(TEXTS[0])[0].types[0] for t in (typer, EntityTyper.from_pretrained(model, precision="bf16"))
    )
    assert (rounded.label, rounded.score) == (exact.label, pytest.approx(exact.score, abs=0.03))


def test_a_bad_mention_is_named_by_its_place(typer):
    with pytest.raises(InputError, match="mention 2: no mention"):
        typer.predict([TEXTS[0], "[[unclosed"])


def test_a_model_folder_can_be_moved_and_holds_no_pickle(model, typer, tmp_path):
    moved = shutil.copytree(model, tmp_path / "moved")
    assert {path.suffix for path in moved.rglob("*") if path.is_file()} == {".json", ".safetensors", ".md"}
    assert EntityTyper.from_pretrained(moved, precision="fp32").predict(TEXTS) == typer.predict(TEXTS)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("lrn.json", None, "not a model folder"),
        ("lrn.json", '{"format_version": 99}', "format 99 is newer"),
        ("labels.json", "{", "damaged"),
        ("reasoning.safetensors", "cut", "damaged"),
        ("encoder/model.safetensors", None, "damaged"),
        ("vectors/tokenizer.json", None, "damaged"),
    ],
)
def test_a_damaged_model_is_named(model, tmp_path, file, content, cause):
    path = shutil.copytree(model, tmp_path / "model") / file
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(InputError, match=cause):
        EntityTyper.from_pretrained(tmp_path / "model")


def test_the_command_gives_what_python_gives_and_starts_no_ray(model, typer, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", [{"text": text} for text in TEXTS])
    arguments = ("predict", source, "--model", model, "--set", "compute.precision=fp32")
    result = lrn(*arguments)
    assert_same_types(read_lines(result.stdout), dicts(typer.predict(TEXTS)))
    assert result.stderr == ""
    lrn_here(*arguments, "--out", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == read_lines(result.stdout)


def test_evaluating_a_model_or_its_predictions_gives_the_same(model, tmp_path):
    gold = SAMPLE / "dev.jsonl"
    lrn_here("predict", gold, "--model", model, "--out", tmp_path / "out.parquet")
    from_file = lrn_here(
        "evaluate", gold, "--predictions", tmp_path / "out.parquet", "--train", SAMPLE / "train.jsonl", "--json"
    )
    assert json.loads(from_file.stdout) == json.loads(lrn_here("evaluate", gold, "--model", model, "--json").stdout)


@pytest.mark.parametrize(
    ("last", "cause"),
    [("[[ ]]", "the mention is empty"), ("[[" + "coach " * 200 + "]]", "the mention and its template")],
)
def test_a_late_fault_is_named_and_leaves_nothing(model, tmp_path, last, cause):
    source = write_lines(tmp_path / "in.jsonl", [{"text": TEXTS[0]}] * 3 + [{"text": last}])
    with pytest.raises(InputError, match=f"^{source}:4: {cause}"):
        lrn_here("predict", source, "--model", model, "--out", tmp_path / "new/out.jsonl", "--set=compute.shard_rows=2")
    assert list(tmp_path.iterdir()) == [source]


def test_the_input_is_never_overwritten(model, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", [{"text": TEXTS[0]}])
    assert "overwrite" in lrn("predict", source, "--model", model, "--out", source, code=2).stderr


def test_importing_and_help_load_neither_ray_nor_torch():
    program = """
import sys, lrn_ray, lrn_ray.cli
lrn_ray.cli.app(["--help"], standalone_mode=False)
assert not {"ray", "torch", "transformers"} & set(sys.modules)
"""
    assert (
        "predict" in subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    )


def test_output_goes_through_a_link_or_a_pipe(typer, tmp_path):
    tables = [predictions_table(typer.predict(TEXTS[0]))]
    (tmp_path / "link").symlink_to(tmp_path / "file")
    write_predictions(lambda: tables, tmp_path / "link")
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        write_predictions(lambda: tables, tmp_path / "pipe")
        assert pipe.read() == (tmp_path / "file").read_text()


def test_a_stopped_job_resumes_unless_its_input_or_its_finder_changed(model, tagger, tmp_path, monkeypatch):
    finder = shutil.copytree(tagger, tmp_path / "finder")
    source = write_lines(tmp_path / "in.jsonl", [{"text": f"[[{number}]]"} for number in range(6)])
    arguments = ("predict", source, "--model", model, "--out", tmp_path / "out.jsonl", "--set=compute.shard_rows=2")
    arguments += (f"--set=mentions.model={finder}",)
    answer, typed = EntityTyper.answer, []

    def stopping_once(self, requests):
        typed.extend(row.mention for row in requests[0].rows)
        if typed.count("4") == 1:
            raise MemoryError
        return answer(self, requests)

    monkeypatch.setattr(EntityTyper, "answer", stopping_once)
    for file, change, redone in ((source, "", "45"), (source, "\n", "012345"), (finder / "config.json", " ", "012345")):
        typed.clear()
        with pytest.raises(MemoryError):
            lrn_here(*arguments)
        typed.append("4")
        file.write_text(file.read_text() + change)
        lrn_here(*arguments)
        assert "".join(typed[7:]) == redone
        assert [row["mention"] for row in read_lines((tmp_path / "out.jsonl").read_text())] == list("012345")


def test_a_full_disk_destroys_no_finished_result(model, tmp_path):
    source, out = write_lines(tmp_path / "in.jsonl", [{"text": TEXTS[0]}] * 200), tmp_path / "out.jsonl"
    lrn_here("predict", source, "--model", model, "--out", out)
    finished, limits = out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(finished) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            lrn_here("predict", source, "--model", model, "--out", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert out.read_bytes() == finished


def test_a_hub_id_is_fetched_but_a_mistyped_path_is_not(model, typer, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--someone--typer", "0" * 40
    shutil.copytree(model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)
    for name in ("someone/typer", f"someone/typer@{commit}"):
        assert EntityTyper.from_pretrained(name, precision="fp32").predict(TEXTS[0]) == typer.predict(TEXTS[0])
    for name, cause in (("someone/other", "could not be fetched from the hub"), ("hub/typo", "it does not exist")):
        with pytest.raises(InputError, match=cause):
            EntityTyper.from_pretrained(name)


@settings(max_examples=4)
@given(
    names=st.lists(st.text('aB_/ é東"', min_size=1, max_size=6), min_size=1, max_size=5, unique=True),
    readout=st.sampled_from(["names", "linear", "none"]),
)
def test_a_saved_network_gives_the_evidence_that_it_gave(config, examples, tmp_path_factory, names, readout):
    changed, labels = config.updated({"model.readout": readout}), LabelSet(tuple(names), (1,) * len(names))
    network = LabelReasoningNetwork.untrained(changed.model, changed.attributes, labels, ()).eval()
    folder = tmp_path_factory.mktemp("saved")
    save_network(network, folder)
    Description(changed.model, changed.attributes, labels, Decider(thresholds=Thresholds(), weights={}), 0).save(folder)
    described = Description.load(folder)
    loaded = load_network(folder, described.model, described.attributes, described.labels)
    assert described.labels == labels
    np.testing.assert_equal(vars(loaded.score(examples[:3])), vars(network.score(examples[:3])))
