from collections import Counter

import pytest
from helpers import lrn, parse_record, stored, train_here, write_lines

from lrn_ray import EntityTyper, InputError
from lrn_ray.attributes import Example
from lrn_ray.config import STUDENT, Config
from lrn_ray.datasets import SAMPLE
from lrn_ray.formats import Source, read_records
from lrn_ray.labels import LabelSet
from lrn_ray.phrase_rules import find_phrases, sentences
from lrn_ray.plan import student_config, training_config
from lrn_ray.records import Document
from lrn_ray.shards import read_examples, shards_in
from lrn_ray.stages.distill import distill
from lrn_ray.storage import files_in
from lrn_ray.teaching import Teacher

TEXT = "Amara Okafor told the head coach of the club that she had left her old team. Fans in Lisbon cheered her."


@pytest.mark.parametrize(
    ("kind", "phrases"),
    [
        ("name", ["Amara Okafor", "Lisbon"]),
        ("noun_phrase", ["the head coach of the club", "her old team", "Fans"]),
        ("pronoun", ["she", "her"]),
    ],
)
def test_the_rules_find_each_kind_of_mention(kind, phrases):
    assert [TEXT[start:end] for found, start, end in find_phrases(TEXT) if found == kind] == phrases


def test_sentences_end_at_stops_but_not_after_initials_or_titles():
    text = 'Mr. J. Lee left . " We won," he said.\nA title\n\nthe rest'
    parts = ["Mr. J. Lee left . ", '" We won," he said.\n', "A title\n\n", "the rest"]
    assert [text[start:end] for start, end in sentences(text)] == parts


def test_prediction_can_find_mentions_by_the_rules(model):
    found = EntityTyper.from_pretrained(model, mentions={"finder": "rules"}).predict("She sold the farm to Amara.")
    assert [prediction.mention for prediction in found] == ["She", "the farm", "Amara"]


def test_each_sentence_gives_a_few_mentions_of_each_kind_and_given_spans_come_first(model, config, tagger):
    def drawn(rows, **settings):
        own = config.updated({"mentions.finder": "rules", **settings})
        return list(Teacher(str(model), own, config.compute).draw(rows))

    found = drawn([Document("a", TEXT)], **{"distill.per_kind": 5})
    assert len(found) == 7
    assert {record.text for record in found} == {TEXT[:76], TEXT[77:]}
    assert all(TEXT[record.offset + record.start :].startswith(record.mention) for record in found)
    given = parse_record({"text": "Amara Okafor [[left]] it."})
    assert sorted(record.mention for record in drawn([given, given], **{"distill.per_kind": 1})) == ["it", "left"]
    tagged = drawn([Document("a", "Rome or lisbon")], **{"mentions.finder": "transformers", "mentions.model": tagger})
    assert "lisbon" in [record.mention for record in tagged] and "Rome" not in [record.mention for record in tagged]


@pytest.fixture(scope="module")
def distilled(model, masked_lms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilled")
    (folder / "prose.txt").write_text(TEXT)
    settings = {
        "model.encoder": masked_lms["bert"],
        "model.narrow_from": 1,
        "train.batch_size": 32,
        "train.encoder_rate": 3e-3,
        "train.offset_rate": 3e-2,
        "train.epochs": 30,
        "compute.precision": "fp32",
        "compute.actors": 1,
    }
    arguments = ["distill", "--teacher", model, "--corpus", SAMPLE / "train.jsonl", folder / "prose.txt"]
    arguments += ["--out", folder / "out", *(f"--set={key}={value}" for key, value in settings.items())]
    lrn(*arguments)
    return folder / "out", arguments


@pytest.mark.slow
def test_a_student_learns_its_teachers_scores_and_is_an_ordinary_model(distilled, typer):
    out, arguments = distilled
    scored = [example for folder in (out / "scores").iterdir() for example in read_examples(shards_in(folder))]
    assert {"Amara Okafor", "she", "Fans"} <= {example.record.mention for example in scored}
    for example, scores in zip(scored[:5], typer.scores([example.record for example in scored[:5]]), strict=True):
        assert example.targets == pytest.approx({label: scores[label] for label in example.targets}, abs=1e-3)

    student = EntityTyper.from_pretrained(out / "model", precision="fp32")
    assert student.labels == typer.labels
    assert stored(out / "model", "lrn.json")["attributes"]["templates"] == []
    assert "in_text" in stored(out / "model", "lrn.json")["decider"]["weights"]
    records = [example.record for example in scored]
    both = zip(student.scores(records), typer.scores(records), strict=True)
    best = [(max(ours, key=ours.get), max(theirs, key=theirs.get)) for ours, theirs in both]
    commonest = max(Counter(theirs for _, theirs in best).values())
    # A tiny random encoder learns little, but more than to give the commonest label.
    assert sum(ours == theirs for ours, theirs in best) > commonest
    losses = stored(out, "history.json")[0]["losses"]
    assert sum(losses[-10:]) < 0.75 * sum(losses[:10])
    quick = EntityTyper.from_pretrained(out / "model").scores(records)  # in int8, where the processor has it
    gaps = [
        abs(scores.get(label, 0) - exact[label])
        for scores, exact, (label, _) in zip(quick, student.scores(records), best, strict=True)
    ]
    assert sum(gaps) / len(gaps) < 0.03
    (own,) = student.predict("[[She]] won.", labels=["sports person", "river bank"], explain=True)
    assert set(own.labels) <= {"sports person", "river bank"} and own.explanation.chain == []

    before = files_in(out / "model")
    assert "Starting Ray" not in lrn(*arguments).stderr
    assert "different teacher data" in lrn(*arguments, "--set=distill.per_kind=3", code=2).stderr
    assert files_in(out / "model") == before


@pytest.mark.slow
def test_a_student_adapts_to_other_labels(distilled, tmp_path):
    rows = [{"text": f"[[{word}]] won.", "labels": [label]} for word, label in (("She", "zed"), ("The team", "yon"))]
    examples = [Example(record, {}, []) for record in read_records(write_lines(tmp_path / "a.jsonl", rows * 16))]
    config = training_config(None, [f"train.init={distilled[0] / 'model'}", "train.offset_rate=0.1", "train.epochs=8"])
    adapted = train_here(config, LabelSet(("yon", "zed"), (16, 16)), examples, tmp_path)
    assert [found.labels[0] for found in EntityTyper.from_pretrained(adapted).predict(rows)] == ["zed", "yon"]


def test_another_encoder_takes_no_default_that_counts_layers():
    config = student_config(None, ["model.encoder=other/encoder", "train.frozen_layers=1"])
    assert (config.model.graph.vectors, config.model.narrow_from, config.train.frozen_layers) == (
        "other/encoder",
        None,
        1,
    )
    assert student_config(None, []).model.narrow_from


def test_a_student_with_parts_that_scores_cannot_train_is_refused(model, tmp_path):
    config = Config().updated(STUDENT).updated({"model.decoder.enabled": True, "model.narrow_from": None})
    with pytest.raises(InputError, match="no decoder"):
        distill(str(model), [Source(SAMPLE / "train.jsonl")], config, tmp_path / "out", None)
    assert not (tmp_path / "out").exists()
