import pytest
import torch
from torch import nn

from lrn_ray.attributes.extractor import AttributeExtractor
from lrn_ray.config import ComputeConfig
from lrn_ray.hardware import prefers_int8
from lrn_ray.int8 import calibrated
from lrn_ray.int8.by_token import quantize
from lrn_ray.masked_lm import Encoder

pytestmark = pytest.mark.skipif(
    not prefers_int8("auto", torch.device("cpu")), reason="this processor does not use int8"
)


@torch.inference_mode()
def test_products_stay_close_despite_outliers_and_no_row_affects_another():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(256, 64))
    layers[0].weight[:, 7] = 0
    states = torch.randn(1, 50, 256)
    states[..., 7] = 60  # plain int8 would round the rest to halves: an error of 14%
    states[0, 3] *= 1000
    states[0, 4] = 0
    exact = layers(states)
    quantize(layers.bfloat16())
    approximate = layers(states.bfloat16())
    assert ((approximate - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 0.06
    assert torch.equal(layers(states[:, :3].bfloat16()), approximate[:, :3])


def test_attributes_stay_close_to_those_in_fp32(config, examples):
    quantized = AttributeExtractor(config.attributes, ComputeConfig())([example.record for example in examples])
    shared = [len(one.context.keys() & other.context.keys()) for one, other in zip(examples, quantized, strict=True)]
    assert sum(shared) / len(shared) > 9


@torch.no_grad()
def test_calibrated_layers_stay_close_despite_a_far_reaching_unit_and_no_row_affects_another(masked_lms, examples):
    encoder = Encoder(masked_lms["bert"]).eval()
    for layer in encoder.layers:
        layer.intermediate.dense.weight *= 1 / layer.intermediate.dense.weight.norm(dim=1, keepdim=True)
        layer.intermediate.dense.bias[3] = 200  # one scale for all units would round the others to whole numbers
        layer.output.dense.weight.normal_(0, 0.2, generator=torch.Generator().manual_seed(0))[:, 3] = 0.002
    prompts = encoder.prompt_writer(48).write("{left} {mask} {mention} {right}", [one.record for one in examples[:60]])
    exact = encoder.focus_states(prompts)
    encoder.freeze("auto")
    calibrated.quantize(encoder.layers, lambda: encoder.focus_states(prompts[:20]))
    assert not any(isinstance(part, nn.Linear) for part in encoder.layers.modules())
    approximate = encoder.focus_states(prompts)
    assert ((approximate - exact).norm(dim=1) / exact.norm(dim=1)).mean() < 0.05
    assert torch.equal(encoder.focus_states([prompts[30], prompts[30]])[0], encoder.focus_states([prompts[30]])[0])
