"""Spreadsheets, CoNLL, Parquet, arrays, gzip and folders going in; tables and rejects coming out."""

import csv
import gzip
import io
import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import PUBLIC_DATA, lrn_here, needs_public_data, read_lines, write_lines
from hypothesis import given
from hypothesis import strategies as st

from lrn_ray import InputError
from lrn_ray.formats import Source, read_records
from lrn_ray.records import Record

ROWS = [
    {
        "id": "007",
        "text": 'Orwell wrote "1984", a novel; NA read it.',
        "mention": "1984",
        "labels": ["book", "novel"],
        "Zip": "01",
    },
    {"id": "NA", "text": "Café NA\nopened.", "mention": "NA", "labels": ["café"], "Zip": "=1+1"},
]
EXPECTED = [
    Record("007", ROWS[0]["text"], 14, 18, ("book", "novel"), extra={"Zip": "01"}),
    Record("NA", ROWS[1]["text"], 5, 7, ("café",), extra={"Zip": "=1+1"}),
]


def sheet(rows, separator=",", header=str, joiner=", "):
    text = io.StringIO()
    cells = [[joiner.join(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows]
    csv.writer(text, delimiter=separator).writerows([[key if key == "Zip" else header(key) for key in rows[0]], *cells])
    return text.getvalue()


def parquet(rows):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_records(tmp_path / name, **options))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", sheet(ROWS)),
        ("a.CSV", "\ufeffsep=;\r\nMentions, by text;;;;\r\n;;;;\r\n" + sheet(ROWS, ";", str.upper) + ";;;;\r\n\r\n"),
        ("a.csv", sheet(ROWS, "\t", lambda key: f" {key.title()} ", "|")),
        ("a.csv", sheet([row | {"labels": str(row["labels"])} for row in ROWS])),
        ("a.tsv", sheet(ROWS, "\t", joiner=";")),
        ("a.txt", sheet(ROWS, "\t")),
        ("a.csv.gz", gzip.compress(sheet(ROWS).encode())),
        ("a.json", json.dumps(ROWS)),
        ("a.json", "\ufeff\r\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n")),
        ("a.jsonl.gz", gzip.compress("\n".join(map(json.dumps, ROWS)).encode())),
        ("a.txt", "\n".join(map(json.dumps, ROWS))),
        ("a.parquet", parquet(ROWS)),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_every_form_of_a_table_gives_the_same_records(tmp_path, name, content):
    assert read(tmp_path, name, content) == EXPECTED


@pytest.mark.parametrize(
    "content", ["text\nYes, [[Ann]]; no.\n", 'Text\n"Yes, [[Ann]]; no."\n', "text;\nYes, [[Ann]], no.;\n"]
)
def test_a_single_column_keeps_its_commas(tmp_path, content):
    assert [(record.text[:8], record.extra) for record in read(tmp_path, "a.csv", content)] == [("Yes, Ann", {})]


def test_a_space_after_each_separator_moves_no_offset(tmp_path):
    (record,) = read(tmp_path, "a.csv", 'id, text, start, end\n1, "Go, Ann.", 4, 7')
    assert (record.text, record.mention) == ("Go, Ann.", "Ann")


def test_tsv_without_quoting_keeps_its_quotes_and_offsets_may_be_decimal(tmp_path):
    (record,) = read(tmp_path, "a.tsv", 'text\tstart\tend\n"Go," said Ann.\t11.0\t14,0\n')
    assert (record.text, record.mention) == ('"Go," said Ann.', "Ann")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "sentence,span\na,b", "no header with a column named text"),
        ("a.csv", "text,Text\na,b", ":1: two columns are named text"),
        ("a.csv", "id,text\n1,[[a]]\n2,Yes, [[b]]", ":3: 3 cells under a header of 2"),
        ("a.csv", 'id,text\n1,"[[a]]\n2,[[b]]', ":2: a quote is stray or not closed"),
        ("a.csv", "text\n[[é]]".encode("cp1252"), "not UTF-8"),
        ("a.json", '[{"text": "[[a]]"}, {"text": ', "item 2 of the array is not valid JSON"),
        ("a.json", '[{"text": "[[a]]"}] []', "something follows the array"),
        ("a.json", "[]", "no mentions"),
        ("a.json.gz", gzip.compress(b'{"text": "[[a]]"}\n' * 50)[:-9], "ended before"),
        ("a.parquet", "text", "not a readable Parquet file"),
        ("a.conll", "Ann B-PER\nleft\n", ":2: expected a token and its tag"),
        ("a.conll", "a O\n" * 5001, "over the limit of 5,000 tokens"),
        ("a.txt", "Some prose.", "plain text has no mentions"),
        ("a.jsonl", '{"text": "[[a]]", "note": "\\ud800"}', "lone surrogate"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 45 else "",
)
def test_a_fault_is_named(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("tags", "mentions"),
    [
        ("B-PER I-PER B-PER O B-LOC", ["Ann Lee", "Bo", "#Rome"]),
        ("I-PER I-PER B-PER O I-LOC", ["Ann Lee", "Bo", "#Rome"]),
        ("B-PER E-PER S-PER O S-LOC", ["Ann Lee", "Bo", "#Rome"]),
        ("PER PER PER O LOC", ["Ann Lee Bo", "#Rome"]),
    ],
)
@pytest.mark.parametrize("between", ["\t", " NNP I-NP "])
def test_conll_schemes(tmp_path, tags, mentions, between):
    lines = [
        f"{token}{between}{tag}" for token, tag in zip(["Ann", "Lee", "Bo", "in", "#Rome"], tags.split(), strict=True)
    ]
    records = read(
        tmp_path, "a.txt", "\r\n".join(["-DOCSTART- O", "", *lines, "", "", f"So{between}O", f".{between}O"])
    )
    assert [record.mention for record in records] == mentions
    assert (records[0].id, records[0].text, records[-1].labels) == ("3", "Ann Lee Bo in #Rome", ("LOC",))


@pytest.mark.parametrize("split", [str.split, str])
def test_the_lrn_authors_format(tmp_path, split):
    parts = {"left_sentence": "Arrested by", "mention": "FBI agents", "right_sentence": ""}
    row = {"id": 4, **{key: split(value) for key, value in parts.items()}, "seq_labels": ["agent"]}
    assert read(tmp_path, "a.json", json.dumps(row)) == [Record("4", "Arrested by FBI agents", 12, 22, ("agent",))]


@needs_public_data
@pytest.mark.parametrize(("name", "count"), [("wikigold/wikigold.conll.txt", 3558), ("fewnerd/test-inter.txt", 28342)])
def test_public_conll_files_read_whole(name, count):
    assert sum(1 for _ in read_records(PUBLIC_DATA / name)) == count


def test_a_folder_is_read_in_order_and_its_ids_stay_apart(tmp_path):
    write_lines(tmp_path / "b.jsonl", [{"text": "[[b]]"}, {"id": "x", "text": "[[b]]"}])
    (tmp_path / "a.csv").write_text("text\n[[a]]")
    assert [record.id for record in read_records(tmp_path)] == ["a.csv:2", "b.jsonl:1", "x"]
    write_lines(tmp_path / "c.jsonl", [{"id": "x", "text": "[[c]]"}])
    with pytest.raises(InputError, match=r"c\.jsonl:1: the id 'x' repeats .*b\.jsonl:2"):
        list(read_records(tmp_path))


CELL = st.text(st.sampled_from("ab1 ,;\"'\t\r\n[]{}é😀\u2028\\"), max_size=12)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from([",", ";", "\t", "array", "parquet"]))
def test_any_text_survives_any_format(contexts, form):
    rows = [{"text": f"{left}X{right}", "start": len(left), "end": len(left) + 1} for left, right in contexts]
    name, write = {"array": ("a.json", json.dumps), "parquet": ("a.parquet", parquet)}.get(
        form, ("a.csv", lambda rows: sheet(rows, form))
    )
    with tempfile.TemporaryDirectory() as folder:
        records = read(Path(folder), name, write(rows))
    assert [(record.text, record.mention) for record in records] == [(row["text"], "X") for row in rows]


def test_an_array_is_read_across_its_blocks(tmp_path):
    rows = [{"id": number, "text": "[[a]]" + "b" * (number * 997 % 90_000)} for number in range(120)]
    assert [len(r.text) + 4 for r in read(tmp_path, "a.json", json.dumps(rows, indent=1))] == [
        len(r["text"]) for r in rows
    ]


def test_extra_columns_pass_through_to_every_output(model, tmp_path):
    extras = [{"n": 1, "mixed": "x"}, {"n": 2.5, "mixed": [1], "late": {"a": True}}]
    source = write_lines(tmp_path / "in.jsonl", [{"text": "[[a]]", **extra} for extra in extras])
    for name in ("out.jsonl.gz", "out.parquet"):
        lrn_here("predict", source, "--model", model, "--out", tmp_path / name, "--set=compute.shard_rows=1")
    rows = read_lines(gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).decode())
    assert [{key: row[key] for key in list(row)[6:]} for row in rows] == extras
    assert pq.read_table(tmp_path / "out.parquet", columns=["n", "mixed", "late"]).to_pydict() == {
        "n": [1, 2.5],
        "mixed": ["x", "[1]"],
        "late": [None, {"a": True}],
    }


def test_csv_output_lets_no_text_become_a_formula_and_can_be_scored(model, tmp_path):
    row = {"id": "007", "text": "=cmd|[[+a]];=b", "labels": ["person"], "@key": " -2+3", "number": -2}
    source, out = write_lines(tmp_path / "in.jsonl", [row]), tmp_path / "out.csv"
    lrn_here("predict", source, "--model", model, "--out", out)
    (written,) = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert [written[key] for key in ("id", "text", "mention", "'@key", "number")] == [
        "007",
        "'=cmd|+a;=b",
        "'+a",
        "' -2+3",
        "-2",
    ]
    scores = [
        lrn_here("evaluate", source, *how, "--json").stdout for how in (["--predictions", out], ["--model", model])
    ]
    assert json.loads(scores[0])["total"] == json.loads(scores[1])["total"]


def test_only_earlier_predictions_are_overwritten(model, tmp_path):
    source, out = write_lines(tmp_path / "in.jsonl", [{"text": "[[a]]"}]), tmp_path / "out.jsonl"
    for _ in range(2):
        lrn_here("predict", source, "--model", model, "--out", out)
    assert len(read_lines(out.read_text())) == 1
    out.write_text("My thesis")
    with pytest.raises(InputError, match="holds no predictions"):
        lrn_here("predict", source, "--model", model, "--out", out)
    assert out.read_text() == "My thesis"


def test_skipped_rows_are_counted_and_kept_with_their_reasons(model, tmp_path):
    too_long = json.dumps({"text": "[[" + "coach " * 200 + "]]"})
    lines = [
        '{"text": "[[a]]"}',
        "{broken",
        too_long,
        too_long,
        too_long,
        '{"id": "1", "text": "[[b]]"}',
        '{"text": "[[c]]"}',
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    arguments = ("--model", model, "--out", tmp_path / "out.jsonl", "--skip-invalid", "--set=compute.shard_rows=2")
    assert "Skipped 5 invalid rows" in lrn_here("predict", tmp_path / "in.jsonl", *arguments).stderr
    assert [row["mention"] for row in read_lines((tmp_path / "out.jsonl").read_text())] == ["a", "c"]
    rejects = {row["origin"][-1]: row for row in read_lines((tmp_path / "out.jsonl.rejects.jsonl").read_text())}
    assert sorted(rejects) == list("23456") and rejects["2"]["row"] == "{broken\n"
    assert "repeats line 1" in rejects["6"]["reason"] and "over the model's limit" in rejects["3"]["reason"]
    (tmp_path / "in.jsonl").write_text(lines[0])
    lrn_here("predict", tmp_path / "in.jsonl", *arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl"]


def test_plain_text_with_marks_is_a_mention_a_line(tmp_path):
    records = read(tmp_path, "a.txt", "By [[FBI agents]].\r\n\r\n[[She]] left.")
    assert records == [Record("1", "By FBI agents.", 3, 13), Record("3", "She left.", 0, 3)]


def test_a_format_can_be_named(tmp_path):
    (tmp_path / "notes.csv").write_text("text\nprose")
    assert [row.text for row in Source(tmp_path / "notes.csv", "text", documents=True).rows()] == ["text\nprose"]
