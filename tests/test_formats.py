import json

import pytest
from helpers import PUBLIC_DATA, needs_public_data, write_lines

from lrn_ray import InputError
from lrn_ray.formats import read_records
from lrn_ray.labels import phrase, read_label_names
from lrn_ray.records import Record

LEFT, RIGHT = ["Arrested", "by"], ["today", "."]
NATIVE = {"id": "a", "text": "Arrested by FBI agents today .", "start": 12, "end": 22, "labels": ["agent"]}
CHOI = {
    "annot_id": "a",
    "left_context_token": LEFT,
    "mention_span": "FBI agents",
    "right_context_token": RIGHT,
    "y_str": ["agent"],
}
ONOE = {"ex_id": "a", "left_context": LEFT, "word": "FBI agents", "right_context": RIGHT, "y_category": ["agent"]}
EXPECTED = Record("a", "Arrested by FBI agents today .", 12, 22, ("agent",))


def read(tmp_path, rows, **options):
    return list(read_records(write_lines(tmp_path / "in.jsonl", rows), **options))


@pytest.mark.parametrize("row", [NATIVE, CHOI, ONOE, {key.title(): value for key, value in NATIVE.items()}])
def test_formats_give_the_same_record(tmp_path, row):
    assert read(tmp_path, [row]) == [EXPECTED]


def test_ren_lines_hold_several_mentions(tmp_path):
    mentions = [{"start": 0, "end": 1, "labels": ["/a"]}, {"start": 2, "end": 4, "labels": ["/b"]}]
    records = read(tmp_path, [{"tokens": [*LEFT, "FBI", "agents"], "mentions": mentions}])
    assert [(r.id, r.mention, r.labels) for r in records] == [
        ("1.1", "Arrested", ("/a",)),
        ("1.2", "FBI agents", ("/b",)),
    ]


def test_a_file_from_windows_reads_the_same(tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_bytes(b"\xef\xbb\xbf\r\n" + json.dumps(NATIVE).encode() + b"\r\n  \r\n")
    assert list(read_records(path)) == [EXPECTED]


def test_a_unicode_line_separator_does_not_end_a_line(tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text('{"text": "a\u2028[[b]]\x85"}\n', encoding="utf-8")
    assert [record.text for record in read_records(path)] == ["a\u2028b\x85"]


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        (NATIVE, {}, "the id 'a' repeats line 1"),
        ({"text": "[[b]]", "labels": ["alien"]}, {"allowed": {"agent"}}, "the label 'alien' is not in the label set"),
        ({"text": "[[b]]"}, {"labelled": True}, "the record has no labels"),
        ({**CHOI, "left_context_token": "Arrested by"}, {}, "left_context_token must be a list"),
        ({**ONOE, "word": " "}, {}, "the mention is empty"),
        ({"tokens": LEFT, "mentions": [{"start": 1, "end": 3}]}, {}, "the span 1:3 is out of range"),
        ([1], {}, "expected one JSON object a line"),
    ],
)
def test_a_fault_names_file_line_and_cause(tmp_path, row, options, cause):
    with pytest.raises(InputError, match=f"in.jsonl:2: {cause}"):
        read(tmp_path, [NATIVE, row], **options)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no mentions"),
        (b'{"text": ', ":1: not valid JSON"),
        (b"[" * 200_000, ":1: not valid JSON"),
        ('{"text": "[[é]]"}'.encode("utf-16"), "not UTF-8"),
        (b"x" * 10_000_001, "over the limit"),
    ],
    ids=["empty", "cut", "nested", "utf-16", "long"],
)
def test_an_unreadable_file_is_refused(tmp_path, content, cause):
    (tmp_path / "in.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        list(read_records(tmp_path / "in.jsonl"))


def test_label_files_lose_blank_lines_and_repeats(tmp_path):
    (tmp_path / "types.txt").write_bytes(b"\xef\xbb\xbfperson \r\n\r\nbody_part\r\nperson")
    assert read_label_names(tmp_path / "types.txt") == ["person", "body_part"]


def test_labels_become_phrases():
    assert [phrase(label) for label in ("body_part", "/person/Movie_Star", "AC/DC")] == [
        "body part",
        "movie star",
        "ac dc",
    ]


@needs_public_data
@pytest.mark.parametrize(
    ("name", "count"),
    [("ultrafine/train.json", 1998), ("ontonotes/g_dev.json", 2202), ("fewnerd/fewnerd_dev_fewshot5_0.json", 330)],
)
def test_public_files_read_whole(name, count):
    assert sum(1 for _ in read_records(PUBLIC_DATA / name, labelled=True)) == count
