import json

import numpy as np
import pytest
from helpers import assert_same_types, lrn_here, read_lines, write_lines

from lrn_ray import InputError
from lrn_ray.inputs import Options, Request, parse_mentions
from lrn_ray.taxonomy import Taxonomy

TEXTS = ["They were arrested by [[FBI agents]].", "We flew to [[Lisbon]].", "[[She]] scored twice."]


def chosen(labels, **scores):
    taxonomy = Taxonomy.of(labels)
    found, kept, _ = taxonomy.choose(np.array([[scores.get(phrase, 0.0) for phrase in taxonomy.phrases]]), 0.25)
    return {name: round(score, 2) for name, score, keep in zip(taxonomy.names, found[0], kept[0], strict=True) if keep}


def test_a_child_implies_its_parents_and_never_outscores_them():
    labels = ["/person/artist/actor", "/person/athlete", "/place/city"]
    assert chosen(labels, actor=0.8, city=0.1) == {"/person": 0.8, "/person/artist": 0.8, "/person/artist/actor": 0.8}


def test_a_weak_child_is_left_out_or_gives_way_to_a_catch_all():
    assert set(chosen(["/person/athlete"], person=0.9, athlete=0.1)) == {"/person"}
    assert set(chosen(["/person/athlete", "/person/other"], person=0.9, athlete=0.1)) == {"/person", "/person/other"}
    assert chosen(["person", "Other"], person=0.1) == {"Other": 0.9}
    assert chosen(["person", "Other"], person=0.8) == {"person": 0.8}


def test_flat_labels_can_hold_together_and_one_is_always_kept():
    assert set(chosen(["person", "athlete", "city"], person=0.9, athlete=0.7, city=0.1)) == {"person", "athlete"}
    assert chosen(["person", "city"], person=0.01, city=0.02) == {"city": 0.02}


def test_a_label_scores_as_its_best_synonym():
    assert chosen({"GPE": ["city", "country"], "PER": "person"}, country=0.7, city=0.2) == {"GPE": 0.7}


def test_restricting_to_the_models_labels_keeps_their_scores(typer):
    (whole,) = typer.predict(TEXTS[0])
    (restricted,) = typer.predict(TEXTS[0], labels=whole.labels[:2])
    assert restricted.types == whole.types[:2]


def test_spelling_order_repeats_and_other_labels_do_not_change_a_score(typer):
    def score(*labels):
        return typer.predict(TEXTS[0], labels=labels)[0].types

    assert score("police officer", "zeppelin", "city") == score("city", "zeppelin", "city", "police officer")
    assert score("federal_agent")[0].score == score("Federal Agent")[0].score == score("/federal_agent")[0].score
    best = score("federal agent", "zeppelin")[0]
    assert score(best.label) == [best]


def test_a_new_name_is_scored_by_the_same_read_out_as_an_unseen_label(typer):
    network = typer._networks[0]
    unseen = [label for label, count in enumerate(network.labels.counts) if not count][:3]
    assert unseen
    import torch

    arguments = ([network.labels.phrases[label] for label in unseen], network.graph.label_vectors[unseen])
    torch.testing.assert_close(
        network.readout_rows(*arguments, torch.full((len(unseen),), -1)),
        network.readout_rows(*arguments, torch.tensor(unseen)),
    )


def test_requests_with_different_options_share_a_batch(typer):
    asked = [
        {"labels": ["agent", "boat"]},
        {"explain": True},
        {"labels": ["/person/athlete", "other"], "explain": True},
    ]
    requests = [
        Request(parse_mentions(text), Options(own.get("labels") and Taxonomy.of(own["labels"]), "explain" in own))
        for text, own in zip(TEXTS, asked, strict=True)
    ]
    together = [found.to_dict() for (found,) in typer.answer(requests)]
    assert_same_types(
        together, [typer.predict(text, **own)[0].to_dict() for text, own in zip(TEXTS, asked, strict=True)]
    )
    assert ["explanation" in found for found in together] == [False, True, True]


def test_each_induced_type_is_explained_by_its_edges(typer, examples):
    mentions = [{"text": e.record.text, "start": e.record.start, "end": e.record.end} for e in examples[:60]]
    for labels in (None, [f"/x/{label}" for label in typer.labels]):
        induced = [
            (found.label, prediction.explanation)
            for prediction in typer.predict(mentions, explain=True, labels=labels)
            for found in prediction.types
            if found.source == "inductive"
        ]
        assert induced and all(label in {edge.label for edge in why.edges} for label, why in induced)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeffGPE: city, country\r\n\r\n /person/artist \r\nGPE\r\n"),
        ("labels.txt", "/person/artist\nGPE\tcity\tcountry"),
        ("labels.csv", 'My labels;\n;\nLabel;Synonyms\nGPE;"city; country"\n/person/artist;\n'),
        ("labels.csv", "GPE,city,country\n/person/artist\n"),
        ("labels.yaml", "GPE: [city, country]\n/person/artist:"),
        ("labels.json", '{"GPE": ["city", "country"], "/person/artist": []}'),
    ],
)
def test_label_files_give_the_same_labels(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert Taxonomy.read(tmp_path / name) == Taxonomy.of({"/person/artist": [], "GPE": ["country", "city"]})


@pytest.mark.parametrize(
    ("given", "cause"),
    [([], "no labels"), ("person", "give a list"), ([" "], "empty"), ([1], "string"), (["/a" * 11], "10 levels")],
)
def test_bad_labels_are_named(typer, given, cause):
    with pytest.raises(InputError, match=cause):
        typer.predict(TEXTS[0], labels=given)


def test_the_commands_take_a_labels_file(model, typer, tmp_path):
    (tmp_path / "labels.txt").write_text("/person/agent")
    gold = write_lines(tmp_path / "gold.jsonl", [{"text": TEXTS[0], "labels": ["/person/agent"]}])
    arguments = (gold, "--model", model, "--labels", tmp_path / "labels.txt", "--set=compute.precision=fp32")
    (expected,) = typer.predict(TEXTS[0], labels=["/person/agent"], explain=True)
    assert read_lines(lrn_here("predict", *arguments, "--explain").stdout) == [expected.to_dict()]
    # Gold labels get their parents too.
    assert json.loads(lrn_here("evaluate", *arguments, "--json").stdout)["total"]["precision"] == 100
