"""Scales that a sample fixes, so that oneDNN applies the bias and GELU within a product. Small encoders gain most."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lrn_ray.int8.products import BLOCK, LARGEST, Coder, Product, as_bytes, rotate, rotated_weight, rotation

# The same for every model and every input, so that a result depends on nothing else that was typed.
SAMPLE = (
    "After the storm closed the harbour on 12 March, the coast guard said [[it]] had rescued 47 people from a ferry.",
    '"I never wanted the job," [[she]] told reporters in Nairobi, where parliament\'s budget vote was delayed again.',
    "Shares of [[Halvorsen Pharmaceuticals Inc.]] fell 8.5% to $31.20 (a two-year low) as investors sold drug makers.",
    "The album, recorded in 1974, includes [[a cover of the folk song that made them famous]]; critics disliked it.",
    "In the second half the striker scored twice, and [[his team]] reached the final for the first time since 1998.",
    "Enzymes break [[the protein]] into amino acids, which the liver then converts to glucose or stores as fat.",
    "[[Lisbon]]",
    "Why did [[they]] leave the church?",
)
# Scales reach this far beyond what the sample showed. Anything further is clipped.
_HEADROOM = 1.1
# A few feed-forward units reach several times as far as the rest. This many stay in bf16.
_EXACT_UNITS = 8
_LEAST_GELU = -0.17


def fits(config: Any) -> bool:
    return bool(config.hidden_act == "gelu" and config.hidden_size % BLOCK == 0)


def quantize(layers: Any, run_sample: Callable[[], object]) -> None:
    """Replace the products of BERT's bf16 `layers`, for inference."""
    seen: dict[nn.Module, list[Tensor]] = {part: [] for part in layers.modules() if isinstance(part, nn.Linear)}
    with ExitStack() as stack:
        for linear in seen:
            stack.enter_context(linear.register_forward_pre_hook(lambda own, given: seen[own].append(given[0])))
        run_sample()
    inputs = {linear: torch.cat(parts).float() for linear, parts in seen.items()}
    for layer in layers:
        attention, projection, widening = layer.attention.self, layer.attention.output, layer.intermediate.dense
        coder = _FixedCoder(inputs[attention.key])
        for name in ("query", "key", "value"):
            attention.set_submodule(name, _Linear(attention.get_submodule(name), coder))
        projection.dense = _Linear(projection.dense, _FixedCoder(inputs[projection.dense]))
        layer.intermediate = _Widening(widening, inputs[widening], inputs[layer.output.dense])
        layer.output.dense = _Narrowing(layer.output.dense, layer.intermediate)


class _FixedCoder(Coder[Tensor]):
    def __init__(self, sample: Tensor) -> None:
        reach = _HEADROOM * rotate(sample).abs().max().clamp(min=1e-6)
        scaled = (rotation(torch.float32) * LARGEST / reach).bfloat16()
        super().__init__(lambda states: as_bytes(rotate(states, scaled).clamp_(-LARGEST, LARGEST)))
        self.step = 1 / abs(float(scaled[0, 0]))


class _Linear(Product):
    def __init__(self, linear: nn.Linear, coder: _FixedCoder, gelu: tuple[float, int] | None = None) -> None:
        super().__init__(rotated_weight(linear) * coder.step, linear.bias, gelu=gelu)
        self._coder = coder

    def forward(self, states: Tensor) -> Tensor:
        return super().forward(self._coder(states))


class _Widening(nn.Module):
    """Gives all the feed-forward units' activations as bytes, and those of the exact units in bf16."""

    def __init__(self, linear: nn.Linear, inputs: Tensor, activations: Tensor) -> None:
        super().__init__()
        reaches, units = activations.amax(0).clamp(min=0).topk(_EXACT_UNITS + 1)
        self.exact_units = units[:-1]
        self.step = (_HEADROOM * float(reaches[-1]) - _LEAST_GELU) / 255
        self.zero_point = round(-_LEAST_GELU / self.step)
        self._coded = _Linear(linear, _FixedCoder(inputs), (self.step, self.zero_point))
        self._weight, self._bias = linear.weight[self.exact_units], linear.bias[self.exact_units]

    def forward(self, states: Tensor) -> tuple[Tensor, Tensor]:
        return self._coded(states), F.gelu(F.linear(states, self._weight, self._bias))


class _Narrowing(nn.Module):
    def __init__(self, linear: nn.Linear, widening: _Widening) -> None:
        super().__init__()
        weight = (linear.weight.float() * widening.step).index_fill_(1, widening.exact_units, 0)
        self._coded = Product(weight, linear.bias, widening.zero_point)
        self._weight = linear.weight[:, widening.exact_units].T.contiguous()

    def forward(self, activations: tuple[Tensor, Tensor]) -> Tensor:
        codes, exact = activations
        return self._coded(codes).addmm_(exact, self._weight)
