import numpy as np
import pytest
from helpers import ROOT, train_here

from lrn_ray import EntityTyper, InputError
from lrn_ray.config import Config
from lrn_ray.ensemble import assemble
from lrn_ray.evidence import Evidence, without_reasoning
from lrn_ray.model.description import Description
from lrn_ray.plan import Plan, pin
from lrn_ray.recipes import load_config
from lrn_ray.run_folder import RunFolder
from lrn_ray.shards import examples_table, write_table


def evidence(labels, logits):
    found = without_reasoning(np.array([labels]), np.array([logits], float))
    return Evidence(**found, association=np.zeros((1, 3, 4)), lexical=np.zeros((1, 3, 0)))


def test_logits_are_averaged_by_label_and_one_that_a_member_leaves_out_counts_as_low():
    joined = evidence([5, 7, 9], [2, 0, 4]).averaged_with([evidence([7, 5, 1], [2, -2, -6])])
    assert joined.label.tolist() == [[5, 7, 9]]
    assert joined.logit.tolist() == [[0, 1, 1]]


def test_members_differ_only_where_they_say_and_never_inherit_another_encoders_revision():
    config = Config().updated({"model.revision": "abc", "train.epochs": 3})
    ensemble = [{"model": {"encoder": "other"}}, {"train.seed": 1}]
    members = config.updated({"ensemble": ensemble}).members()
    found = [(member.model.revision, member.train.seed, member.train.epochs) for member in members]
    assert found == [("abc", 0, 3), (None, 0, 3), ("abc", 1, 3)]
    with pytest.raises(InputError, match=r"member 1: attributes\.top_k"):
        config.updated({"ensemble": [{"attributes.top_k": 3}]}).members()
    assert len(load_config(ROOT / "pipelines/best.yaml").members()) > 1


def test_an_ensemble_predicts_what_it_scored_on_dev(config, labels, examples, masked_lms, tmp_path):
    config = config.updated({"train.epochs": 1, "ensemble": [{"model.encoder": masked_lms["roberta"]}]})
    plan, run = Plan.make(config, None), RunFolder(tmp_path)
    write_table(run.attributes("dev") / "part-0.parquet", examples_table(examples))
    members = [run.member(plan.manifest, member) for member in plan.config.members()]
    for member, settings in zip(members, plan.config.members(), strict=True):
        train_here(settings, labels, examples, member.root)
    other = Plan.make(config.updated({"ensemble": [{"train.seed": 1}]}), None)
    kept = [run.member(other.manifest, member).root for member in other.config.members()]
    assert kept[0] == members[0].root and kept[1] != members[1].root

    assemble(run, members)
    description = Description.load(run.model)
    expected = description.decider.scores(dev := Evidence.load(run.dev_scores), labels)
    records = [example.record for example in examples[:20]]
    scores = list(EntityTyper.from_pretrained(run.model, precision="fp32").scores(records))
    for own, shortlist, row in zip(scores, dev.label, expected, strict=False):
        best = row.argsort()[-5:]
        assert [own[labels.names[label]] for label in shortlist[best]] == pytest.approx(row[best], abs=2e-3)
    alone = next(EntityTyper.from_pretrained(run.model / "members/1", precision="fp32").scores(records))
    assert alone != pytest.approx(scores[0], abs=2e-3)
    assert not run.members.exists()
    with pytest.raises(InputError, match="is an ensemble"):
        pin(config.updated({"ensemble": [], "train.init": str(run.model)}))
