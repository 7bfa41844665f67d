import copy
import itertools

import numpy as np
import pytest
import torch

from lrn_ray import InputError
from lrn_ray.config import Thresholds
from lrn_ray.decider import DevScores
from lrn_ray.model.decoder import Deduction
from lrn_ray.model.network import LabelReasoningNetwork
from lrn_ray.model.vectors import GloveVectors
from lrn_ray.training import Trainer


def build(config, labels, **changes):
    torch.manual_seed(0)
    return LabelReasoningNetwork.untrained(config.model.model_copy(update=changes), config.attributes, labels).eval()


@pytest.fixture(scope="module")
def network(config, labels):
    return build(config, labels)


def test_each_family_learns_a_few_mentions(config, labels, examples, masked_lm):
    network, batch = build(config, labels, encoder=masked_lm), examples[::29]
    network.centre(batch)
    trainer = Trainer(network, config.train.model_copy(update={"reasoning_rate": 1e-2}), 80)
    losses = [trainer.step(batch) for _ in range(80)]
    assert losses[-1] < losses[0] / 2
    dev = DevScores(network.score(batch), [example.record for example in batch], labels)
    assert dev.fit_with_best_decision(Thresholds())[1] > 90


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
    assert evidence.edge_weight[0, slot, 0] == pytest.approx(1)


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
    assert edges == pytest.approx({"governor": 1, "mayor": 0.8}, abs=1e-3)


def test_a_damaged_glove_file_is_named(tmp_path):
    (tmp_path / "glove.txt").write_text("the 1 0\nof 1\n")
    with pytest.raises(InputError, match=r"glove\.txt:2: expected a word and 2 numbers"):
        GloveVectors.read(tmp_path / "glove.txt")
