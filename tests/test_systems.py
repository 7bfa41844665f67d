"""The paper's systems and ablations as settings of the one model, adapting, and stored formats."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, stored, train_here
from safetensors.torch import load_file

from lrn_ray import EntityTyper, InputError
from lrn_ray.attributes.extractor import AttributeExtractor
from lrn_ray.config import DataConfig, Thresholds
from lrn_ray.datasets import Dataset
from lrn_ray.decider import DevScores
from lrn_ray.dotted import flatten
from lrn_ray.epochs import Epochs
from lrn_ray.labels import LabelSet
from lrn_ray.model.adapting import adapted
from lrn_ray.model.decoder import listed_order
from lrn_ray.model.network import LabelReasoningNetwork
from lrn_ray.plan import pin, training_config
from lrn_ray.recipes import load_config
from lrn_ray.search.space import Space
from lrn_ray.shards import examples_table, write_table
from lrn_ray.training import Trainer

TEXT = "They were arrested by [[FBI agents]]."
ABLATIONS = Space.read(ROOT / "tune/ablations.yaml", load_config()).variants


def shrunk(name, masked_lms):
    bert = masked_lms["bert"]
    return load_config(ROOT / "pipelines" / f"{name}.yaml").updated(
        {
            "attributes": {"masked_lm": bert},
            "model": {"encoder": bert, "decoder.hidden_size": 32, "graph": {"vectors": bert, "min_cosine": 0.99}},
            "train": {"epochs": 1, "encoder_rate": 3e-3, "reasoning_rate": 2e-2, "batch_size": 64},
            "compute.precision": "fp32",
        }
    )


def untrained(config, labels):
    torch.manual_seed(0)
    return LabelReasoningNetwork.untrained(config.model, config.attributes, labels, ()).eval()


def assert_all_get_gradients(network, config, batch):
    """Several workers fail on a parameter that has none."""
    Trainer(network, config.train, 10).step(batch)
    network.train()(batch).sum().backward()
    assert [
        name for name, weights in network.named_parameters() if weights.requires_grad and weights.grad is None
    ] == []


@pytest.mark.parametrize("name", ["paper", "paper_no_induction", "paper_baseline"])
def test_each_of_the_papers_systems_learns_saves_and_predicts(name, masked_lms, labels, examples, tmp_path):
    config = shrunk(name, masked_lms).updated({"model.decoder.dropout": 0})
    network, batch = untrained(config, labels), examples[::40]
    network.centre(batch)
    trainer = Trainer(network, config.train, 70)
    for _ in range(70):
        trainer.step(batch)
    dev = DevScores(network.score(batch), batch, labels, config.model.rule)
    assert dev.fit_with_best_decision(Thresholds())[1] > 90
    assert dev.evidence.edge_weight.any() == (name == "paper")
    assert_all_get_gradients(network, config, batch)
    typer = EntityTyper.from_pretrained(train_here(config, labels, examples[:64], tmp_path))
    assert typer.predict(TEXT)[0].labels
    assert set(typer.predict(TEXT, labels=["person", "zzz"])[0].labels) <= {"person", "zzz"}


def test_synthetic_attributes_are_the_rarest_gold_labels_and_only_for_training(masked_lms, labels, examples):
    graph = untrained(shrunk("paper", masked_lms), labels).graph
    example = next(example for example in examples if len(example.record.labels) > 4)
    rarest = sorted(example.record.labels, key=labels.count_by_name.get)[:3]
    made_up = graph.train().build([example])
    linked = [labels.names[label] for label in made_up.labels[made_up.weights > 0]]
    assert linked[:3] == rarest and len(linked) > 3 and not set(linked[3:]) & set(example.record.labels)
    assert graph.eval().build([example]).probabilities[0, 0] == pytest.approx(max(example.context.values()))


@pytest.mark.parametrize("name", [name for name in ABLATIONS if name != "whole"])
def test_each_ablation_removes_its_part(name, config, labels, examples):
    changed, batch = config.updated(ABLATIONS[name]), examples[:16]
    ablated = AttributeExtractor(changed.attributes, changed.compute)([example.record for example in batch])
    whole, network = untrained(config, labels), untrained(changed, labels)
    lost = {key.split(".")[1] for key in whole.state_dict().keys() - network.state_dict().keys()}
    assert lost == {"no premise attention": {"premise"}, "no contextual attention": {"context"}}.get(name, set())
    assert any(example.entity for example in ablated) == (name != "context attributes only")
    assert any(example.context for example in ablated) == (name != "entity attributes only")
    assert network.score(ablated).edge_weight.any() == (name != "no induction")
    if name == "cross-entropy":
        assert not torch.allclose(network(batch), whole(batch)) and network(batch).max() < 100
    assert_all_get_gradients(network, changed, ablated)


def test_cross_entropy_follows_the_listed_order_then_eos():
    ranks = torch.tensor([[2, 0, 1], [0, 0, 0], [1, 2, 3]])
    assert listed_order(ranks, 4).tolist() == [[2, 0, 3, -1], [3, -1, -1, -1], [0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("label_set", "names"), [("given", ("c", "b", "a", "z")), ("train", ("a",)), ("all_splits", ("a", "b", "c"))]
)
def test_the_label_set_is_a_setting(tmp_path, label_set, names):
    for split, label in (("train", "a"), ("dev", "b"), ("test", "c")):
        (tmp_path / f"{split}.jsonl").write_text(json.dumps({"text": "[[x]]", "labels": [label]}))
    (tmp_path / "types.txt").write_text("c\nb\na\nz")
    assert Dataset.find(str(tmp_path), DataConfig(label_set=label_set)).check().names == names


@pytest.mark.parametrize(("name", "count"), [("ontonotes", 1), ("ontonotes_augmented", 3)])
def test_the_ontonotes_recipes_read_the_official_release(tmp_path, name, count):
    label = "/person/artist/director"
    row = {
        "annot_id": "1",
        "left_context_token": [],
        "mention_span": "Ozu",
        "right_context_token": [],
        "y_str": [label],
    }
    files = {f"ontonotes/g_{split}.json": json.dumps(row) for split in ("train", "dev", "test")}
    files |= {"ontonotes/augmented_train.json": (json.dumps(row) + "\n") * 3, "ontology/onto_ontology.txt": label}
    for file, content in files.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(content)
    labels = Dataset.find(str(tmp_path), load_config(ROOT / f"pipelines/{name}.yaml").data).check()
    assert (labels.count_by_name, labels.phrases) == ({label: count}, ["director"])


def test_training_resumed_within_an_epoch_takes_the_same_steps(config, labels, examples, tmp_path):
    config = config.updated({"compute.checkpoint_steps": 3, "train.score_every": 2})
    straight = train_here(config, labels, examples[:64], tmp_path / "straight")
    shard = [tmp_path / "straight/train.parquet"]
    epochs = Epochs(config, labels, shard, shard)
    pauses = iter(epochs)
    assert [next(pauses), next(pauses)] == [None, None]
    epochs.save(tmp_path / "step 6")
    resumed = train_here(config, labels, examples[:64], tmp_path / "resumed", tmp_path / "step 6")
    torch.testing.assert_close(*(load_file(model / "reasoning.safetensors") for model in (straight, resumed)))
    assert (straight.parent / "history.json").read_text() == (resumed.parent / "history.json").read_text()


def test_adapting_keeps_what_was_learned_and_takes_the_new_labels(model, labels, examples):
    config = pin(training_config(None, [f"train.init={model}"]))[0]
    assert config.model.decoder.hidden_size == 16
    network = adapted(model, config, LabelSet(("zeppelin", "/x/Person"), (1, 1)), ())
    old = load_file(model / "reasoning.safetensors")
    row = int(np.flatnonzero(labels.counts).searchsorted(labels.index["person"]))
    assert network.readout.offsets[1].equal(old["readout.offsets"][row]) and old["readout.offsets"][row].any()
    assert not network.readout.offsets[0].any()
    assert network.decoder.mix.weight.equal(old["decoder.mix.weight"])
    assert network.encoder.net.head.dense.weight.equal(
        load_file(model / "encoder/model.safetensors")["head.dense.weight"]
    )
    with pytest.raises(InputError, match=r"model\.encoder must stay"):
        pin(training_config(None, [f"train.init={model}", "model.encoder=other"]))


def test_no_epochs_only_refits_the_decider(model, labels, examples, tmp_path):
    config = pin(training_config(None, [f"train.init={model}", "train.epochs=0"]))[0]
    refitted = train_here(config, labels, examples[:32], tmp_path)
    assert load_file(refitted / "reasoning.safetensors")["readout.offsets"].equal(
        load_file(model / "reasoning.safetensors")["readout.offsets"]
    )
    assert stored(refitted, "lrn.json")["decider"] != stored(model, "lrn.json")["decider"]


# Every key of format 1's lrn.json, and every tensor of its reasoning.safetensors.
FORMAT_1_KEYS = """format_version dev_f1 model.encoder model.revision model.prompt model.max_tokens
model.decoder.hidden_size model.decoder.label_embedding_size model.decoder.candidates model.decoder.max_steps
model.decoder.dropout model.graph.vectors model.graph.glove model.graph.neighbours model.graph.min_cosine
model.graph.loss_weight attributes.masked_lm attributes.revision attributes.templates attributes.top_k
attributes.max_tokens attributes.lemmatizer attributes.stanza_dir attributes.language"""
FORMAT_1_TENSORS = """decoder.cell.bias_hh decoder.cell.bias_ih decoder.cell.weight_hh decoder.cell.weight_ih
decoder.context.energy.weight decoder.context.key.bias decoder.context.key.weight decoder.context.query.weight
decoder.correction.bias decoder.correction.weight decoder.embed.bias decoder.embed.weight decoder.end.bias
decoder.end.weight decoder.first_input decoder.mix.bias decoder.mix.weight decoder.premise.energy.weight
decoder.premise.key.bias decoder.premise.key.weight decoder.premise.query.weight decoder.start.bias decoder.start.weight
graph.attribute_projection.weight graph.kind graph.label_vectors graph.state_projection.bias
graph.state_projection.weight readout.bias readout.bridge readout.count_weights readout.form_weights readout.mix
readout.offsets readout.scale"""


def test_a_model_of_format_1_predicts_the_same(model, typer, tmp_path):
    from lrn_ray.dotted import nested

    old = shutil.copytree(model, tmp_path / "old")
    assert sorted(load_file(old / "reasoning.safetensors")) == FORMAT_1_TENSORS.split()
    manifest = flatten(json.loads((old / "lrn.json").read_text()) | {"format_version": 1})
    kept = [
        (key, value)
        for key, value in manifest
        if key in FORMAT_1_KEYS.split() or (key.count("decider.") and key != "decider.rule")
    ]
    (old / "lrn.json").write_text(json.dumps(nested(kept)))
    assert EntityTyper.from_pretrained(old, precision="fp32").predict(TEXT) == typer.predict(TEXT)


def test_attributes_of_format_1_are_read_and_not_extracted_again(config, examples, tmp_path):
    from lrn_ray.files import digest
    from lrn_ray.shards import read_examples, shards_in
    from lrn_ray.stages.cluster import Cluster
    from lrn_ray.stages.preprocess import preprocess

    source = Dataset.find(None).source("train")
    write_table(tmp_path / "part-00000000.parquet", examples_table(examples).drop_columns(["extra", "offset"]))
    settings = config.attributes.model_dump(mode="json", exclude={"entity"})
    manifest = json.dumps({"format_version": 1, "source_sha256": digest(source.path), "attributes": settings})
    (tmp_path / "_attributes.json").write_text(manifest)
    preprocess(Cluster(None), {tmp_path: source}, config)
    assert (tmp_path / "_attributes.json").read_text() == manifest
    assert [example.record for example in read_examples(shards_in(tmp_path))] == [
        example.record for example in examples
    ]
