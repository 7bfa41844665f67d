"""Prompts laid end to end, so that only attention sees padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lrn_ray.templates import Prompt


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
        lengths = np.array([len(prompt.ids) for prompt in prompts])
        starts = lengths.cumsum() - lengths
        columns = np.arange(lengths.max())
        real = columns < lengths[:, None]
        arrays = (
            np.fromiter(chain.from_iterable(prompt.ids for prompt in prompts), np.int64),
            np.broadcast_to(columns, real.shape)[real],
            starts + [prompt.focus for prompt in prompts],
            starts[:, None] + columns * real,
            real,
            np.flatnonzero(real),
        )
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    @property
    def is_padded(self) -> bool:
        return len(self.cells) < self.grid.numel()

    def spread(self, states: Tensor) -> Tensor:
        """[tokens, ...] as [prompts, longest, ...]."""
        return (states.index_select(0, self.grid.flatten()) if self.is_padded else states).unflatten(0, self.grid.shape)

    def gather(self, states: Tensor) -> Tensor:
        """The inverse of `spread`."""
        return states.flatten(0, 1).index_select(0, self.cells) if self.is_padded else states.flatten(0, 1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, window: int | None = None) -> Tensor:
        """Attention within each prompt, over [tokens, heads, size]. `query` may hold only the prompts' focus."""
        is_focus_only = len(query) < len(key)
        query, key, value = (
            part.transpose(1, 2)
            for part in (query[:, None] if is_focus_only else self.spread(query), self.spread(key), self.spread(value))
        )
        visible = self.real[:, None, None, :] if self.is_padded else None
        if window is not None and self.real.shape[1] > window:
            columns = torch.arange(self.real.shape[1], device=query.device)
            near = (columns[:, None] - columns).abs() < window
            # A padding row must see something, or its softmax is undefined.
            visible = self.real[:, None, None, :] & (near | ~self.real[:, None, :, None])
        if query.is_cuda:
            output = F.scaled_dot_product_attention(query, key, value, visible, dropout)
        else:
            # At a sentence's length, plain products beat the CPU's fused kernel, and softmax is quicker in fp32.
            scores = (query.contiguous() @ key.contiguous().transpose(2, 3)).float().mul_(query.shape[-1] ** -0.5)
            if visible is not None:
                scores += torch.where(visible, 0.0, -torch.inf)
            output = F.dropout(scores.softmax(-1).to(value.dtype), dropout) @ value
        output = output.transpose(1, 2).flatten(2)
        return output[:, 0] if is_focus_only else self.gather(output)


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
