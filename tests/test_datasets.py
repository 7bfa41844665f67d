import functools
import hashlib
import http.server
import threading

import pytest
from helpers import PUBLIC_DATA, needs_public_data, write_lines

from lrn_ray import InputError, datasets
from lrn_ray.datasets import Dataset, download
from lrn_ray.files import digest
from lrn_ray.storage import staged


@pytest.fixture
def server(tmp_path):
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield tmp_path / "site", f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_ultrafine_is_downloaded_once(server, tmp_path, monkeypatch):
    site, url = server
    files = [write_lines(site / f"{split}.json", [{"text": "[[a]]", "labels": ["b"]}]) for split in ("train", "dev")]
    monkeypatch.setattr(datasets, "ULTRAFINE_URL", url)
    monkeypatch.setattr(datasets, "ULTRAFINE_SHA256", {file.name: digest(file) for file in files})
    monkeypatch.setattr(datasets.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    assert Dataset.find("ultrafine").check().names == ("b",)
    files[0].unlink()
    assert list(Dataset.find("ultrafine").splits) == ["train", "dev"]


@pytest.mark.parametrize(("name", "cause"), [("train.json", "checksum"), ("absent.json", "download failed")])
def test_a_bad_download_is_not_kept(server, tmp_path, name, cause):
    site, url = server
    (site / "train.json").write_text("changed")
    with pytest.raises(InputError, match=cause):
        download(url, {name: hashlib.sha256(b"original").hexdigest()}, tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


@needs_public_data
def test_the_checksums_are_those_of_the_public_files():
    assert {
        name: digest(PUBLIC_DATA / "ultrafine" / name) for name in datasets.ULTRAFINE_SHA256
    } == datasets.ULTRAFINE_SHA256


def test_without_a_types_file_the_label_set_comes_from_train_alone(tmp_path):
    write_lines(tmp_path / "Train.JSONL", [{"text": "[[a]]", "labels": ["y", "x"]}, {"text": "[[a]]", "labels": ["y"]}])
    write_lines(tmp_path / "dev.jsonl", [{"text": "[[a]]", "labels": ["z"]}])
    assert Dataset.find(str(tmp_path)).check().count_by_name == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("names", "cause"), [(["train.json"], r"no dev\.\*"), (["train.json", "train.jsonl"], "keep one")]
)
def test_a_folder_must_be_plain_about_its_splits(tmp_path, names, cause):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=cause):
        Dataset.find(str(tmp_path))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(RuntimeError), staged(tmp_path / "out") as draft:
        draft.write_text("half")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
