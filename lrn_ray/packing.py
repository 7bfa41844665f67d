"""Prompts laid end to end, so that only attention sees padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lrn_ray.templates import Prompt

# A narrowed prompt keeps this many tokens: its first, and a window that starts a little before the focus.
_NARROW_TOKENS = 13
_BEFORE_FOCUS = 3
# A count of tokens has this many significant bits.
_SHAPE_BITS = 5
_REGISTER_FLOATS = 16


@dataclass(frozen=True)
class Packed:
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], counted within each prompt
    focus: Tensor  # [prompts], index into the tokens
    grid: Tensor  # [prompts, longest], index into the tokens; arbitrary where not `real`
    real: Tensor  # [prompts, longest]
    cells: Tensor  # [tokens], index into the flattened grid

    @classmethod
    def of(cls, prompts: Sequence[Prompt], device: torch.device) -> "Packed":
        ids = np.fromiter(chain.from_iterable(prompt.ids for prompt in prompts), np.int64)
        lengths, focus = np.array([(len(prompt.ids), prompt.focus) for prompt in prompts]).T
        tokens, positions, *layout = _lay_out(lengths, focus, device)
        return cls(torch.from_numpy(ids).to(device)[tokens], positions, *layout)

    def narrowed(self) -> tuple["Packed", Tensor]:
        """The tokens near each focus, packed anew, and their index into these tokens."""
        lengths, focus = self.real.sum(1), self.focus - self.grid[:, 0]
        skipped = torch.minimum(focus - _BEFORE_FOCUS - 1, lengths - _NARROW_TOKENS).clamp(min=0)
        real = self.real[:, :_NARROW_TOKENS]
        columns = torch.arange(real.shape[1], device=real.device)
        tokens, _, *layout = _lay_out(real.sum(1).cpu().numpy(), (focus - skipped).cpu().numpy(), real.device)
        kept = self.grid.gather(1, columns + skipped[:, None] * (columns > 0))[real][tokens]
        return Packed(self.ids[kept], self.positions[kept], *layout), kept

    def focused(self) -> tuple["Packed", Tensor]:
        """As `narrowed`, with each focus alone."""
        rows = torch.arange(len(self.focus), device=self.focus.device)
        layout = rows, rows[:, None], self.real[:, :1], rows
        return Packed(self.ids[self.focus], self.positions[self.focus], *layout), self.focus

    @cached_property
    def is_padded(self) -> bool:
        return not self.real.all()

    def spread(self, states: Tensor) -> Tensor:
        """[tokens, ...] as [prompts, longest, ...]."""
        cells = states.index_select(0, self.grid.flatten()) if self.is_padded else states[: self.grid.numel()]
        return cells.unflatten(0, self.grid.shape)

    def gather(self, states: Tensor) -> Tensor:
        """The inverse of `spread`."""
        cells = states.flatten(0, 1)
        return cells.index_select(0, self.cells) if self.is_padded or len(cells) < len(self.cells) else cells

    def attend(
        self, asking: "Packed", query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None = None
    ) -> Tensor:
        """Attention within each prompt, over [tokens, heads, size]. The query's tokens are those of `asking`."""
        query, key, value = (
            part.transpose(1, 2) for part in (asking.spread(query), self.spread(key), self.spread(value))
        )
        visible = self.real[:, None, None, :] if self.is_padded else None
        if window is not None and self.positions.max() >= window:
            near = (asking.spread(asking.positions)[..., None] - self.spread(self.positions)[:, None]).abs() < window
            # A padding row must see something, or its softmax is undefined.
            visible = (self.real[:, None] & (near | ~asking.real[..., None]))[:, None]
        if query.is_cuda:
            output = F.scaled_dot_product_attention(query, key, value, visible, dropout)
        else:
            # At a sentence's length, plain products beat the CPU's fused kernel, and softmax is quicker in fp32.
            scores = (query.contiguous() @ key.contiguous().transpose(2, 3)).float().mul_(query.shape[-1] ** -0.5)
            if visible is not None:
                scores += torch.where(visible, 0.0, -torch.inf)
            output = F.dropout(_softmax(scores).to(value.dtype), dropout) @ value
        return asking.gather(output.transpose(1, 2).flatten(2))


def _softmax(scores: Tensor) -> Tensor:
    """PyTorch's is ten times slower on rows that fill no vector register."""
    width = scores.shape[-1]
    if width >= _REGISTER_FLOATS:
        return scores.softmax(-1)
    return F.pad(scores, (0, _REGISTER_FLOATS - width), value=-torch.inf).softmax(-1)[..., :width]


def _lay_out(lengths: np.ndarray, focus: np.ndarray, device: torch.device) -> list[Tensor]:
    """Which given token goes in each place, and then the fields of a `Packed` that follow its ids.

    oneDNN compiles a kernel for each new shape. So copies of the first token, which nothing reads, round the count up.
    """
    total = int(lengths.sum())
    fillers = -total % 2 ** max(0, total.bit_length() - _SHAPE_BITS)
    tokens = np.pad(np.arange(total), (0, fillers))
    starts, columns = lengths.cumsum() - lengths, np.arange(lengths.max())
    real = columns < lengths[:, None]
    positions, cells = np.broadcast_to(columns, real.shape)[real][tokens], np.flatnonzero(real)[tokens]
    arrays = (tokens, positions, starts + focus, starts[:, None] + columns * real, real, cells)
    return [torch.from_numpy(array).to(device) for array in arrays]


def batches_by_length(lengths: Sequence[int], device: torch.device, width: int) -> Iterator[list[int]]:
    """Indices of prompts of like length: enough to fill a GPU, or few enough for a CPU's cache at this width."""
    budget = 32768 if device.type == "cuda" else min(4096, 768 * 768 // min(width, 768))
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
