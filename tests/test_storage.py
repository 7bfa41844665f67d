import gzip
import json

import pytest
from helpers import assert_same_types, lrn_here, read_lines
from s3 import s3_bucket

from lrn_ray import InputError
from lrn_ray.files import write_text
from lrn_ray.storage import copy, files_in, locate, staged
from lrn_ray.work import Work

TEXT = "They were arrested by [[FBI agents]]."


@pytest.fixture(scope="module")
def bucket():
    with s3_bucket() as root:
        yield root


def test_input_model_and_output_may_be_uris(bucket, model, typer, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    job = bucket / "a job#1"
    with staged(job / "in/rows.jsonl.gz") as draft:
        draft.write_bytes(gzip.compress(json.dumps({"id": "1", "text": TEXT}).encode()))
    copy(model, job / "model")
    for _ in range(2):
        lrn_here(
            "predict", job / "in", "--model", job / "model", "--out", job / "out.jsonl", "--set=compute.precision=fp32"
        )
    assert_same_types(read_lines((job / "out.jsonl").read_bytes().decode()), [typer.predict(TEXT)[0].to_dict()])
    assert {name.partition("/")[0] for name in files_in(job)} == {"in", "model", "out.jsonl"}


def test_a_failed_write_keeps_the_old_object_and_a_copy_replaces_a_whole_folder(bucket, tmp_path):
    write_text(bucket / "folder/old", "old")
    with pytest.raises(RuntimeError), staged(bucket / "folder/old") as draft:
        draft.write_text("half")
        raise RuntimeError
    assert (bucket / "folder/old").read_bytes() == b"old"
    (tmp_path / "new").write_text("new")
    copy(tmp_path, bucket / "folder")
    assert list(files_in(bucket / "folder")) == ["new"]


@pytest.mark.parametrize(("uri", "cause"), [("s3://me:secret@bucket/a", "in the environment"), ("nfs9://a/b", "nfs9")])
def test_a_bad_uri_is_named_without_its_password(uri, cause):
    with pytest.raises(InputError, match=cause) as raised:
        locate(uri)
    assert "secret" not in str(raised.value)


def test_unfinished_work_is_found_again_after_a_parent_of_the_output_appears(tmp_path):
    out = tmp_path / "new" / "out.jsonl"
    work = Work.beside(out, "job")
    work.root.mkdir()
    out.parent.mkdir()
    assert Work.beside(out, "job") == work
    assert Work.beside(out, "other").root.parent == out.parent
