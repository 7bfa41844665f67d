"""Linear layers that multiply in int8 on x86, at twice the rate of bf16, with no calibration data.

Transformers have a few very large activations, which leave plain int8 no precision for the rest. So each block
of inputs is first turned by a Hadamard matrix, which spreads them out, and the weights are turned to match.
Each token has its own scale, so no token affects another.
"""

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

_BLOCK = 32
# oneDNN's fast kernels take unsigned inputs.
_ZERO_POINT = 128
# One short of the most, as the scale is rounded to bf16.
_LARGEST = 126


def quantize(layers: nn.Module) -> None:
    """Replace the bf16 linear layers within `layers`, for inference."""
    quantizer = _Quantizer()
    for name, module in list(layers.named_modules()):
        if isinstance(module, nn.Linear) and module.in_features % _BLOCK == 0:
            layers.set_submodule(name, _Int8Linear(module, quantizer))


class _Quantizer:
    def __init__(self) -> None:
        signs = torch.randint(2, (_BLOCK, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
        rotation = torch.from_numpy(hadamard(_BLOCK)) * signs
        self._rotations = {dtype: rotation.to(dtype) for dtype in (torch.float32, torch.bfloat16)}
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def rotate(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, _BLOCK) @ self._rotations[rows.dtype]).view(-1, rows.shape[-1])

    def __call__(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Bytes and each row's scale. Query, key and value have one input, which is converted once."""
        last = self._last
        if last is None or last[0] is not states:
            rows = self.rotate(states.bfloat16())
            # PyTorch vectorises the integer forms: without its sign bit, a bf16
            # sorts as an int16 does, and flipping an int8's top bit adds the zero point.
            largest = (rows.view(torch.int16) & 0x7FFF).amax(1, keepdim=True).view(torch.bfloat16)
            scales = largest.clamp_(min=1e-6) / _LARGEST
            codes = rows.float().mul_(1 / scales.float()).round_().to(torch.int8).view(torch.uint8)
            codes ^= _ZERO_POINT
            self._last = last = (states, codes, scales)
        return last[1], last[2]


class _Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, quantizer: _Quantizer) -> None:
        super().__init__()
        weight = quantizer.rotate(linear.weight.detach().float()) / _BLOCK
        self.in_features, self._quantizer = linear.in_features, quantizer
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / 127
        codes = weight.div_(self._scales[:, None]).round_().to(torch.int8)
        self._weight = torch.ops.onednn.qlinear_prepack(codes, [1024, linear.in_features])
        self._zero_points = torch.zeros(linear.out_features, dtype=torch.long)
        self._bias = torch.zeros(1, dtype=torch.bfloat16) if linear.bias is None else linear.bias.detach()

    def forward(self, states: Tensor) -> Tensor:
        codes, scales = self._quantizer(states)
        products: Tensor = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, _ZERO_POINT, self._weight, self._scales, self._zero_points,
            bias=None, output_scale=1.0, output_zero_point=0, output_dtype=torch.bfloat16,
            post_op_name="none", post_op_args=[], post_op_algorithm="",
        )  # fmt: skip
        return torch.addcmul(self._bias, products, scales, out=products).view(*states.shape[:-1], -1)
