"""What both kinds of scale share: the rotation, the bytes and oneDNN's product."""

from collections.abc import Callable
from functools import cache
from typing import Generic, TypeVar

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

BLOCK = 32
# One short of the most, as scales are rounded to bf16.
LARGEST = 126
# oneDNN's fast kernels take unsigned inputs.
_ZERO_POINT = 128
Coded = TypeVar("Coded")


@cache
def rotation(dtype: torch.dtype) -> Tensor:
    signs = torch.randint(2, (BLOCK, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return (torch.from_numpy(hadamard(BLOCK)) * signs).to(dtype)


def rotate(rows: Tensor, by: Tensor | None = None) -> Tensor:
    return (rows.reshape(-1, BLOCK) @ (rotation(rows.dtype) if by is None else by)).view(-1, rows.shape[-1])


def rotated_weight(linear: nn.Linear) -> Tensor:
    return rotate(linear.weight.detach().float()) / BLOCK


def as_bytes(rows: Tensor) -> Tensor:
    # PyTorch vectorises the signed form alone. Flipping an int8's top bit adds the zero point.
    return rows.round_().to(torch.int8).view(torch.uint8).bitwise_xor_(_ZERO_POINT)


class Coder(Generic[Coded]):
    """Turns states into bytes. Query, key and value have one input, which is converted once."""

    def __init__(self, code: Callable[[Tensor], Coded]) -> None:
        self._code = code
        self._last: tuple[Tensor, Coded] | None = None

    def __call__(self, states: Tensor) -> Coded:
        last = self._last
        if last is None or last[0] is not states:
            self._last = last = (states, self._code(states.bfloat16()))
        return last[1]


class Product(nn.Module):
    """Bytes times weights, in bf16. Given a step and a zero point as `gelu`, it gives the GELU of that as bytes."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, zero_point: int = _ZERO_POINT, gelu: tuple[float, int] | None = None
    ) -> None:
        super().__init__()
        self.in_features = weight.shape[1]
        scales = weight.abs().amax(1).clamp(min=1e-12) / 127
        codes = (weight / scales[:, None]).round_().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(codes, [1024, self.in_features])
        weights = (packed, scales, torch.zeros(len(weight), dtype=torch.long), None if bias is None else bias.float())
        output: tuple[object, ...]
        output = (*gelu, None, "gelu", [], "none") if gelu else (1.0, 0, torch.bfloat16, "none", [], "")
        self._arguments: tuple[object, ...] = (1.0, zero_point, *weights, *output)

    def forward(self, codes: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(codes, *self._arguments)
