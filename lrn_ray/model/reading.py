"""What the encoder and the read-out hand on to the reasoning parts."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Reading:
    summary: Tensor  # [mentions, hidden], the paper's g
    tokens: Tensor  # [mentions, longest, hidden]; empty without a decoder, like `real`
    real: Tensor  # [mentions, longest], false for padding
    logits: Tensor  # [mentions, labels]
    label_vectors: Tensor  # [labels, hidden]


def top(scores: Tensor, count: int) -> Tensor:
    """The columns of each row's highest scores, or all if there are fewer."""
    return scores.detach().topk(min(count, scores.shape[1])).indices
