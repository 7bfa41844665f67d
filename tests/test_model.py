import copy
import itertools

import numpy as np
import pytest
import torch

from lrn_ray import InputError
from lrn_ray.attributes import Example
from lrn_ray.config import Thresholds
from lrn_ray.decider import DevScores, induction
from lrn_ray.labels import LabelSet
from lrn_ray.model.associations import Associations
from lrn_ray.model.decoder import Deduction
from lrn_ray.model.network import LabelReasoningNetwork
from lrn_ray.model.vectors import GloveVectors
from lrn_ray.records import Record
from lrn_ray.training import Trainer


def build(config, labels, training=(), **changes):
    torch.manual_seed(0)
    return LabelReasoningNetwork.untrained(
        config.model.model_copy(update=changes), config.attributes, labels, training
    ).eval()


@pytest.fixture(scope="module")
def network(config, labels, examples):
    return build(config, labels, examples)


def test_each_family_learns_a_few_mentions(config, labels, examples, masked_lm):
    # Random vectors all look alike, so only the same word gets an edge.
    graph = config.model.graph.model_copy(update={"min_cosine": 0.99})
    network, batch = build(config, labels, encoder=masked_lm, graph=graph), examples[::29]
    network.centre(batch)
    trainer = Trainer(network, config.train.model_copy(update={"reasoning_rate": 1e-2}), 80)
    losses = [trainer.step(batch) for _ in range(80)]
    assert losses[-1] < losses[0] / 2
    dev = DevScores(network.score(batch), batch, labels)
    assert dev.fit_with_best_decision(Thresholds())[1] > 90
    # Induction must stay alive, and favour the gold labels.
    induced = induction(dev.evidence, Thresholds(theta_c=0, theta_s=0)).sum(0)
    assert induced[dev.targets > 0].max() > 0.5
    assert induced[dev.targets > 0].mean() > 2 * induced[dev.targets == 0].mean()


def test_every_trained_parameter_gets_a_gradient(config, labels, examples):
    network = build(config, labels)
    trainer = Trainer(network, config.train, 10)
    trainer.step(examples[:16])  # the decoder's correction starts at zero, and would hide what is behind it
    network(examples[:16]).sum().backward()
    assert [
        name for name, p in network.named_parameters() if p.requires_grad and (p.grad is None or not p.grad.any())
    ] == []


def test_lambda_weighs_the_graph_loss(config, labels, examples):
    def loss(weight):
        graph = config.model.graph.model_copy(update={"loss_weight": weight})
        return build(config, labels, graph=graph)(examples[:16]).sum().item()

    assert loss(1) > loss(0)
    assert loss(3) - loss(0) == pytest.approx(3 * (loss(1) - loss(0)), rel=1e-3)


def test_a_mentions_loss_and_evidence_do_not_depend_on_its_batch(network, examples):
    batch = examples[:24]
    torch.testing.assert_close(
        network(batch), torch.cat([network([example]) for example in batch]), atol=1e-4, rtol=1e-4
    )
    together = network.score(batch)
    for row, example in enumerate(batch):
        for name, alone in vars(network.score([example])).items():
            np.testing.assert_allclose(alone[0], getattr(together, name)[row], atol=1e-4, err_msg=name)


def test_the_set_loss_is_that_of_the_best_order_then_eos():
    torch.manual_seed(0)
    log_probabilities = torch.randn(1, 5, 7).log_softmax(-1)
    gold = torch.tensor([[True, False, True, False, False, True]])
    best = min(-log_probabilities[0, range(4), [*order, 6]].mean() for order in itertools.permutations([0, 2, 5]))
    assert Deduction(log_probabilities, torch.empty(0)).set_loss(gold).item() == pytest.approx(best.item())


def test_decoding_stops_at_eos():
    choices = torch.tensor([[2, 0, 3, 1]])  # 3 is EOS
    deduction = Deduction((30.0 * torch.nn.functional.one_hot(choices)).log_softmax(-1), torch.empty(0))
    assert deduction.order().tolist() == [[2, 0, 1]]
    assert deduction.marginals().round().tolist() == [[1, 0, 1]]


def test_the_decoder_never_repeats_a_label(network, examples):
    endless = copy.deepcopy(network)
    endless.decoder.end.bias.data.fill_(-1000)
    for steps in endless.score(examples[:8]).step:
        assert sorted(steps[steps > 0]) == list(range(1, 9))


def test_an_attribute_that_is_a_label_has_an_edge_to_it(network, labels, examples):
    example = next(example for example in examples if example.entity == ["governor"])
    evidence = network.score([example])
    slot = evidence.is_entity[0].argmax()
    assert labels.names[evidence.label[0, evidence.edge_target[0, slot, 0]]] == "governor"
    assert evidence.edge_weight[0, slot, 0] == pytest.approx(1, abs=1e-4)


def test_glove_vectors_survive_saving(tmp_path):
    (tmp_path / "glove.txt").write_text("the 1 0\nPolice 0 2\r\n\n. . . 1 1\nofficer 2 0\npolice 5 5\n")
    GloveVectors.read(tmp_path / "glove.txt").save(tmp_path / "vectors")
    vectors = GloveVectors.load(tmp_path / "vectors")(["police", "Police officer", "unheard"])
    torch.testing.assert_close(vectors, torch.tensor([[0, 1], [0.5**0.5, 0.5**0.5], [0, 0]]))


def test_a_glove_file_gives_the_graph_its_edges(config, labels, examples, tmp_path):
    (tmp_path / "glove.txt").write_text("governor 1 0\nmayor 0.8 0.6\nriver 0 1\n")
    graph = config.model.graph.model_copy(update={"glove": str(tmp_path / "glove.txt")})
    graphs = build(config, labels, graph=graph).graph.build([e for e in examples if e.entity == ["governor"]])
    slot = config.attributes.top_k
    edges = {
        labels.names[label]: weight
        for label, weight in zip(graphs.labels[0, slot], graphs.weights[0, slot].tolist(), strict=True)
        if weight
    }
    assert edges == pytest.approx({"governor": 1, "mayor": 0.5}, abs=2e-3)


def test_a_damaged_glove_file_is_named(tmp_path):
    (tmp_path / "glove.txt").write_text("the 1 0\nof 1\n")
    with pytest.raises(InputError, match=r"glove\.txt:2: expected a word and 2 numbers"):
        GloveVectors.read(tmp_path / "glove.txt")


def test_associations_are_smoothed_shares_of_the_training_rows(tmp_path):
    def example(mention, labels, context, entity):
        return Example(Record("", mention, 0, len(mention), labels), context, entity)

    labels = LabelSet(("person", "agent", "city"), (2, 1, 1))
    training = [
        example("FBI agents", ("person", "agent"), {"officer": 0.25}, ["fbi", "agent"]),
        example("She", ("person",), {"officer": 1.0}, []),
        example("Rome", ("city",), {}, ["rome"]),
    ]
    Associations.count(training, labels).save(tmp_path / "counts")
    assert b"rome" not in (tmp_path / "counts").read_bytes().lower()
    query = example("she", None, {"officer": 0.5}, ["agent", "new"])
    shares = Associations.load(tmp_path / "counts", labels)([query], np.array([[1, 0]]), np.array([[0.0, 0.9]]))
    # By context, entity, mention and other labels: for "agent", then for "person".
    np.testing.assert_allclose(shares[0], [[0.5 / 2.5, 0.25, 0, 1 / 3], [1.5 / 2.5, 0.25, 0.5, 0]], atol=1e-6)
