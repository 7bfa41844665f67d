"""A scale for each token. It is the closer of the two kinds, and needs no sample."""

import torch
from torch import Tensor, nn

from lrn_ray.int8.products import BLOCK, LARGEST, Coder, Product, as_bytes, rotate, rotated_weight


def quantize(layers: nn.Module) -> None:
    """Replace the bf16 linear layers within `layers`, for inference."""
    coder = Coder(_bytes_and_scales)
    for name, module in list(layers.named_modules()):
        if isinstance(module, nn.Linear) and module.in_features % BLOCK == 0:
            layers.set_submodule(name, _Linear(module, coder))


def _bytes_and_scales(states: Tensor) -> tuple[Tensor, Tensor]:
    rows = rotate(states)
    # Without its sign bit, a bf16 sorts as an int16 does, and PyTorch vectorises that.
    largest = (rows.view(torch.int16) & 0x7FFF).amax(1, keepdim=True).view(torch.bfloat16)
    scales = largest.clamp_(min=1e-6) / LARGEST
    return as_bytes(rows.float().mul_(1 / scales.float())), scales


class _Linear(Product):
    def __init__(self, linear: nn.Linear, coder: Coder[tuple[Tensor, Tensor]]) -> None:
        super().__init__(rotated_weight(linear), None)
        self._coder = coder
        self._bias = torch.zeros(1, dtype=torch.bfloat16) if linear.bias is None else linear.bias.detach()

    def forward(self, states: Tensor) -> Tensor:
        codes, scales = self._coder(states)
        products = super().forward(codes)
        return torch.addcmul(self._bias, products, scales, out=products).view(*states.shape[:-1], -1)
