import subprocess
from itertools import pairwise

import pandas as pd
import pytest
from helpers import LRN, lrn_here, read_lines
from hypothesis import given
from hypothesis import strategies as st

from lrn_ray import EntityTyper, InputError
from lrn_ray.passages import PASSAGE_CHARACTERS, passages

SHORT = "😀 Amara  Okafor flew to Lisbon.\r\nThe [MASK] FBI knew."
LONG = "".join(f"{'The team won. ' * (number % 40)}{SHORT} " for number in range(60))
NAMES = ["Amara  Okafor", "Lisbon", "FBI"]


def test_a_text_without_a_span_has_its_mentions_found_and_typed(typer):
    found = typer.predict(["Nothing here.", {"id": "d", "text": SHORT, "page": 7}, "", "A [[boat]] in Lisbon."])
    assert [prediction.mention for prediction in found] == [*NAMES, "boat"]
    assert (found[1].id, found[1].extra) == ("d:24-30", {"page": 7, "document": "d"})
    assert found[1].labels == typer.predict({"text": SHORT, "mention": "Lisbon"})[0].labels


def test_each_mention_of_a_long_text_is_found_once_across_windows_and_passages(typer):
    assert [LONG[found.start : found.end] for found in typer.predict(LONG)] == NAMES * 60


@given(
    st.lists(st.tuples(st.sampled_from(["word ", "end. ", "\n\n", "東", "x" * 700]), st.integers(1, 300)), max_size=8)
)
def test_passages_make_up_the_text_however_it_is_read(runs):
    text = "".join(piece * count for piece, count in runs)
    whole = list(passages([text]))
    assert "".join(passage for _, passage in whole) == text
    assert all(len(passage) <= PASSAGE_CHARACTERS for _, passage in whole)
    assert all(offset + len(passage) == following for (offset, passage), (following, _) in pairwise(whole))
    assert list(passages(text[start : start + 999] for start in range(0, len(text), 999))) == whole


def test_a_folder_of_text_files_gives_offsets_in_each_file_and_output_in_proportion(model, tagger, tmp_path):
    texts = {"a.txt": SHORT, "deep/b.TXT": LONG, "empty.txt": ""}
    (tmp_path / "deep").mkdir()
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode())
    (tmp_path / ".DS_Store").write_bytes(b"\xff")
    rows = read_lines(lrn_here("predict", tmp_path, "--model", model, f"--set=mentions.model={tagger}").stdout)
    assert [texts[row["document"]][row["start"] : row["end"]] for row in rows] == NAMES * 61
    assert len({row["id"] for row in rows}) == len(rows)
    for row in rows:
        assert len(row["text"]) <= PASSAGE_CHARACTERS
        assert texts[row["document"]][row.get("text_start", 0) :].startswith(row["text"])


def test_standard_input_takes_plain_text(model, tagger):
    command = [*LRN, "predict", "-", "--model", model, f"--set=mentions.model={tagger}"]
    result = subprocess.run(command, input="We flew to Lisbon.", capture_output=True, text=True, check=True)
    assert [(row["document"], row["mention"]) for row in read_lines(result.stdout)] == [("stdin", "Lisbon")]


@pytest.mark.parametrize("stanza", [False, True])
def test_a_finder_that_cannot_load_is_an_error_not_a_fallback(model, masked_lms, tmp_path, stanza):
    settings = {"finder": "stanza", "stanza_dir": str(tmp_path)} if stanza else {"model": masked_lms["bert"]}
    with pytest.raises(InputError, match="its models did not load" if stanza else "not a token classifier"):
        EntityTyper.from_pretrained(model, mentions=settings).predict(SHORT)


def test_a_pandas_frame_keeps_its_other_columns_and_missing_cells_are_absent(typer):
    frame = pd.DataFrame(
        {"ID": ["007", "NA"], "text": ["In 1984.", SHORT], "start": [3, None], "end": [7, None], "types": [1, 2]}
    )
    typed = typer.predict_frame(frame)
    assert typed["mention"].tolist() == ["1984", *NAMES]
    assert (typed["id"][0], typed["input_types"].tolist()) == ("007", [1, 2, 2, 2])
    assert typer.predict_frame(frame[:0]).empty


def test_the_spacy_component_types_entities_in_one_batch(model, typer, monkeypatch):
    spacy = pytest.importorskip("spacy")
    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "X", "pattern": name} for name in ("Lisbon", "FBI")])
    component = nlp.add_pipe("lrn_typer", config={"model": str(model), "precision": "fp32"})
    calls, predict = [], component._typer.predict
    monkeypatch.setattr(component._typer, "predict", lambda rows, **rest: calls.append(rows) or predict(rows, **rest))
    docs = list(nlp.pipe([SHORT, "Nothing.", "Lisbon"]))
    assert list(map(len, calls)) == [3]
    restored = spacy.tokens.Doc(nlp.vocab).from_bytes(docs[0].to_bytes())
    expected = typer.predict({"text": SHORT, "mention": "FBI"})[0].labels
    assert [found["label"] for found in restored.ents[1]._.types] == expected
