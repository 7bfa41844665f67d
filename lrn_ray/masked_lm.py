"""A BERT, RoBERTa or ModernBERT masked LM that runs a batch as one sequence, with no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from lrn_ray.errors import InputError
from lrn_ray.hub import fetch_model, load_tokenizer, quietly
from lrn_ray.templates import Prompt, PromptWriter

FAMILIES = ("bert", "roberta", "xlm-roberta", "modernbert")


@dataclass(frozen=True)
class Packed:
    """Prompts laid end to end."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], counted within each prompt
    focus: Tensor  # [prompts], index into the tokens
    grid: Tensor  # [prompts, longest], index into the tokens; arbitrary where not `real`
    real: Tensor  # [prompts, longest]
    cells: Tensor  # [tokens], index into the flattened grid

    @classmethod
    def of(cls, prompts: Sequence[Prompt], device: torch.device) -> "Packed":
        lengths = torch.tensor([len(prompt.ids) for prompt in prompts])
        starts = lengths.cumsum(0) - lengths
        columns = torch.arange(int(lengths.max()))
        real = columns < lengths[:, None]
        tensors = (
            torch.tensor([token for prompt in prompts for token in prompt.ids]),
            columns.expand_as(real)[real],
            starts + torch.tensor([prompt.focus for prompt in prompts]),
            starts[:, None] + columns * real,
            real,
            real.flatten().nonzero()[:, 0],
        )
        return cls(*(tensor.to(device) for tensor in tensors))

    def spread(self, states: Tensor) -> Tensor:
        """[tokens, ...] as [prompts, longest, ...]."""
        if len(self.cells) < self.grid.numel():
            states = states.index_select(0, self.grid.flatten())
        return states.unflatten(0, self.grid.shape)

    def gather(self, states: Tensor) -> Tensor:
        """The inverse of `spread`."""
        states = states.flatten(0, 1)
        return states.index_select(0, self.cells) if len(self.cells) < len(states) else states


def _packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packed: Packed,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attention within each prompt. It is the only step that sees padding."""
    query, key, value = (packed.spread(part[0].transpose(0, 1)).transpose(1, 2) for part in (query, key, value))
    visible = packed.real[:, None, None, :]
    if sliding_window is not None and packed.real.shape[1] > sliding_window:
        columns = torch.arange(packed.real.shape[1], device=query.device)
        near = (columns[:, None] - columns).abs() < sliding_window
        # A padding row must see something, or its softmax is undefined.
        visible = visible & (near | ~packed.real[:, None, :, None])
    if query.is_cuda:
        output = F.scaled_dot_product_attention(query, key, value, visible, dropout, scale=scaling)
    else:
        # At a sentence's length, plain products beat the CPU's fused kernel, most of all going backwards.
        scores = (query * scaling) @ key.transpose(2, 3)
        scores += torch.where(visible, 0.0, -torch.inf).to(scores.dtype)
        output = F.dropout(scores.softmax(-1), dropout) @ value
    return packed.gather(output.transpose(1, 2))[None], None


transformers.AttentionInterface.register("lrn_packed", _packed_attention)


class MaskedLM(nn.Module):
    """A Hugging Face masked LM and its tokenizer."""

    @quietly()
    def __init__(self, name: str, revision: str | None = None, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        folder, _ = fetch_model(name, revision)
        family = transformers.AutoConfig.from_pretrained(folder).model_type
        if family not in FAMILIES:
            raise InputError(f"{name} is a {family} model; use one of: {', '.join(FAMILIES)}")
        self.tokenizer = load_tokenizer(folder)
        self.net: Any
        self.net, report = transformers.AutoModelForMaskedLM.from_pretrained(
            folder, dtype=dtype, attn_implementation="lrn_packed", use_safetensors=True, output_loading_info=True
        )
        if report["missing_keys"]:
            raise InputError(f"{name} is not a whole masked LM: it lacks {min(report['missing_keys'])}")
        self._unknown, self._unknown_id = self.tokenizer.unk_token, self.tokenizer.unk_token_id
        self.family: str = family
        self.hidden_size: int = self.net.config.hidden_size
        self._first_position = self.net.config.pad_token_id + 1 if family.endswith("roberta") else 0

    @quietly()
    def save(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def prompt_writer(self, max_tokens: int) -> PromptWriter:
        positions = self.net.config.max_position_embeddings - self._first_position
        return PromptWriter(self.tokenizer, max_tokens, positions)

    def word(self, piece: int) -> str | None:
        """The piece as text, if it is a whole word of letters."""
        # Decoded after another piece, a word starts with a space and a word's tail does not.
        text = self.tokenizer.backend_tokenizer.decode([self._unknown_id, piece], skip_special_tokens=False)
        text = text.removeprefix(self._unknown)
        return text[1:] if text[:1] == " " and text[1:].isalpha() else None

    @property
    def layers(self) -> Any:
        return self.net.base_model.layers if self.family == "modernbert" else self.net.base_model.encoder.layer

    @property
    def vocabulary(self) -> nn.Linear:
        """The projection from `transform`'s output to the logits of word pieces."""
        projection: nn.Linear = self.net.get_output_embeddings()
        return projection

    def forward(self, packed: Packed) -> Tensor:
        """The last layer's states, [tokens, hidden]."""
        inputs = {"input_ids": packed.ids[None], "position_ids": packed.positions[None] + self._first_position}
        if self.family != "modernbert":
            inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
        states: Tensor = self.net.base_model(**inputs, packed=packed).last_hidden_state[0]
        return states

    def focus_states(self, packed: Packed) -> Tensor:
        """The last layer's states at the prompts' masks, [prompts, hidden]."""
        if self.family == "modernbert":
            return self.forward(packed)[packed.focus]
        # After the last attention no token looks at another, so the rest of that layer needs only the masks.
        with self.layers[-1].attention.output.register_forward_pre_hook(
            lambda _, inputs: tuple(states[:, packed.focus] for states in inputs)
        ):
            return self.forward(packed)

    def transform(self, states: Tensor) -> Tensor:
        """The LM head, short of its projection onto the vocabulary."""
        if self.family == "modernbert":
            states = self.net.head(states)
        elif self.family == "bert":
            states = self.net.cls.predictions.transform(states)
        else:
            states = self.net.lm_head.layer_norm(F.gelu(self.net.lm_head.dense(states)))
        return states


def batches_by_length(lengths: Sequence[int], device: torch.device) -> Iterator[list[int]]:
    """Indices of prompts of like length: enough to fill a GPU, or few enough for a CPU's cache."""
    budget = 32768 if device.type == "cuda" else 768
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
