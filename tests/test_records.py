import numpy as np
import pytest
from helpers import parse_record
from hypothesis import given
from hypothesis import strategies as st

from lrn_ray import InputError

TEXT = "They were arrested by FBI agents."


def parse(**fields):
    return parse_record(fields, "1", "file:3")


def test_offsets_mention_and_marks_agree():
    by_offsets = parse(text=TEXT, start=22, end=32)
    assert by_offsets.mention == "FBI agents"
    assert parse(text=TEXT, start=22.0, end=np.int64(32)) == by_offsets
    assert parse(text=TEXT, mention="FBI agents") == by_offsets
    assert parse(text="They were arrested by [[FBI agents]].") == by_offsets


@pytest.mark.parametrize("left", ["👩‍👩‍👧 ", "cafe\u0301 ", "東京で", "a\u00a0\u2003\t\r\n"])
def test_offsets_count_code_points_of_the_text_as_given(left):
    record = parse(text=f"{left}[[Zoe\u0308]] left")
    assert (record.text, record.start, record.end) == (f"{left}Zoe\u0308 left", len(left), len(left) + 4)


PLAIN = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="[]"))


@given(PLAIN, PLAIN, PLAIN)
def test_marks_give_back_the_text_and_the_span(left, middle, right):
    record = parse(text=f"{left}[[x{middle}]]{right}")
    assert record.text == f"{left}x{middle}{right}"
    assert (record.start, record.mention) == (len(left), f"x{middle}")


def test_a_mention_inside_other_words_is_not_ambiguous():
    assert parse(text="Then he left the room", mention="he").start == 5


def test_marks_are_text_when_offsets_are_given():
    assert parse(text="See [[Paris]] now", start=0, end=3).text == "See [[Paris]] now"


def test_ids_stay_strings_and_labels_lose_repeats():
    assert parse(text="[[a]]", id="007").id == "007"
    assert parse(text="[[a]]", id=7).id == "7"
    assert parse(text="[[a]]", labels=["b", " a", "b"]).labels == ("b", "a")
    assert parse(text="[[a]]", labels=["cafe\u0301", "caf\u00e9"]).labels == ("caf\u00e9",)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"text": TEXT, "start": 4, "end": 4}, "the mention is empty"),
        ({"text": TEXT, "start": 4, "end": 5}, "the mention is empty"),
        ({"text": "a [[\u200b]] b"}, "the mention is empty"),
        ({"text": TEXT, "mention": ""}, "the mention is empty"),
        ({"text": TEXT, "start": 22, "end": 99}, "out of range"),
        ({"text": TEXT, "start": -2, "end": 3}, "out of range"),
        ({"text": TEXT, "start": 9, "end": 3}, "out of range"),
        ({"text": TEXT, "start": True, "end": 3}, "whole numbers"),
        ({"text": TEXT, "start": 0}, "whole numbers"),
        ({"text": TEXT, "start": 0.5, "end": 3}, "whole numbers"),
        ({"text": TEXT, "start": 0, "end": float("inf")}, "whole numbers"),
        ({"text": TEXT, "start": 0, "end": 4, "mention": "FBI"}, "not the given mention"),
        ({"text": TEXT, "mention": "CIA"}, "not in the text"),
        ({"text": "he said he left", "mention": "he"}, "more than once"),
        ({"text": "[[a]] and [[b]]"}, "more than one"),
        ({"text": TEXT}, "no mention"),
        ({"mention": "a"}, "text is missing"),
        ({"text": "[[a]] \ud83d"}, "lone surrogate"),
        ({"text": "[[a]]", "labels": "person"}, "must be a list"),
        ({"text": "[[" + "a" * 2001 + "]]"}, "limit of 2,000"),
    ],
)
def test_a_fault_is_named_with_its_place(fields, cause):
    with pytest.raises(InputError, match=f"^file:3: .*{cause}"):
        parse(**fields)
