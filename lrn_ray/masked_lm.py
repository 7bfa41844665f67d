"""A pretrained BERT, RoBERTa or ModernBERT, with or without its masked-LM head."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from lrn_ray.config import Precision
from lrn_ray.errors import InputError
from lrn_ray.hardware import pick_dtype, prefers_int8
from lrn_ray.hub import fetch_model, load_tokenizer, quietly
from lrn_ray.layers import first_position, run_bert, run_modernbert
from lrn_ray.packing import Packed, batches_by_length
from lrn_ray.templates import Prompt, PromptWriter

FAMILIES = ("bert", "roberta", "xlm-roberta", "modernbert")


class Encoder(nn.Module):
    """A Hugging Face encoder and its tokenizer."""

    _WHOLE = "encoder"

    @quietly()
    def __init__(self, name: str, revision: str | None = None, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        folder, _ = fetch_model(name, revision)
        self.family: str = transformers.AutoConfig.from_pretrained(folder).model_type
        if self.family not in FAMILIES:
            raise InputError(f"{name} is a {self.family} model; use one of: {', '.join(FAMILIES)}")
        self.tokenizer = load_tokenizer(folder)
        self.net: Any
        self.net, report = self._load(folder, dtype=dtype, use_safetensors=True, output_loading_info=True)
        if report["missing_keys"]:
            raise InputError(f"{name} is not a whole {self._WHOLE}: it lacks {min(report['missing_keys'])}")
        self.hidden_size: int = self.net.config.hidden_size
        # The format that the layers multiply in.
        self.dtype = dtype

    def _load(self, folder: Path, **options: Any) -> Any:
        unpooled = {} if self.family == "modernbert" else {"add_pooling_layer": False}
        return transformers.AutoModel.from_pretrained(folder, **unpooled, **options)

    @quietly()
    def save(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def prompt_writer(self, max_tokens: int) -> PromptWriter:
        positions = self.net.config.max_position_embeddings - first_position(self.net.config)
        return PromptWriter(self.tokenizer, max_tokens, positions)

    @property
    def layers(self) -> Any:
        return self.net.base_model.layers if self.family == "modernbert" else self.net.base_model.encoder.layer

    def freeze(self, precision: Precision) -> None:
        """For inference alone: hold the matrices in the format that they are multiplied in."""
        self.dtype = dtype = pick_dtype(precision, self.net.device)
        self.requires_grad_(False).eval()
        for module in self.layers.modules():
            # ModernBERT never normalises the sum of its layers' outputs, which needs fp32.
            if isinstance(module, nn.Linear) or self.family != "modernbert":
                module.to(dtype)
        # Once it has freed a block this large, glibc keeps freed memory for the next batch, which saves a fifth.
        torch.empty(31 * 2**20, dtype=torch.uint8)

    def suits_int8(self, precision: Precision) -> bool:
        """In int8, BERT keeps over 97% of its top 10 words. RoBERTa and ModernBERT keep only 93%."""
        return self.family == "bert" and prefers_int8(precision, self.net.device)

    def forward(self, packed: Packed, focus_only: bool = False, narrow_from: int | None = None) -> Tensor:
        """The last layer's states: [tokens, hidden], or [prompts, hidden] at the focus.

        With `narrow_from`, only that many layers see whole prompts, and the rest see the tokens near the focus.
        """
        run = run_modernbert if self.family == "modernbert" else run_bert
        with torch.autocast(packed.ids.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            return run(self.net.base_model, packed, self.dtype, focus_only, narrow_from)

    def focus_states(self, prompts: Sequence[Prompt], narrow_from: int | None = None) -> Tensor:
        """For any number of prompts, in their order. A bare one has only its context, so it is never narrowed."""
        device, order, states = self.net.device, [], []
        rows_by_narrowing = defaultdict(list)
        for row, prompt in enumerate(prompts):
            rows_by_narrowing[None if prompt.is_bare else narrow_from].append(row)
        for narrowing, rows in rows_by_narrowing.items():
            for batch in batches_by_length([len(prompts[row].ids) for row in rows], device, self.hidden_size):
                order += [rows[place] for place in batch]
                states.append(self(Packed.of([prompts[rows[place]] for place in batch], device), True, narrowing))
        return torch.cat(states)[np.argsort(order)]

    def transform(self, states: Tensor) -> Tensor:
        """What a head does to a mask's state, short of its projection onto the vocabulary."""
        return states


class MaskedLM(Encoder):
    _WHOLE = "masked LM"

    def _load(self, folder: Path, **options: Any) -> Any:
        self._unknown, self._unknown_id = self.tokenizer.unk_token, self.tokenizer.unk_token_id
        return transformers.AutoModelForMaskedLM.from_pretrained(folder, **options)

    def word(self, piece: int) -> str | None:
        """The piece as text, if it is a whole word of letters."""
        # Decoded after another piece, a word starts with a space and a word's tail does not.
        text = self.tokenizer.backend_tokenizer.decode([self._unknown_id, piece], skip_special_tokens=False)
        text = text.removeprefix(self._unknown)
        return text[1:] if text[:1] == " " and text[1:].isalpha() else None

    @property
    def vocabulary(self) -> nn.Linear:
        """The projection from `transform`'s output to the logits of word pieces."""
        projection: nn.Linear = self.net.get_output_embeddings()
        return projection

    def transform(self, states: Tensor) -> Tensor:
        if self.family == "modernbert":
            return self.net.head(states)
        if self.family == "bert":
            return self.net.cls.predictions.transform(states)
        return self.net.lm_head.layer_norm(F.gelu(self.net.lm_head.dense(states)))
