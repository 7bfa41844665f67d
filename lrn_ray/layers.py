"""The forward pass over packed prompts, on the weights of transformers' modules.

It serves training and inference alike, and copies less between the matrix products than transformers' own.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lrn_ray.packing import Packed


def run_bert(model: Any, whole: Packed, dtype: torch.dtype, focus_only: bool, narrow_from: int | None) -> Tensor:
    """For RoBERTa too. The products are in `dtype`."""
    ids, positions = whole.ids[None], whole.positions[None] + first_position(model.config)
    states = model.embeddings(input_ids=ids, position_ids=positions, token_type_ids=torch.zeros_like(ids))[0]
    for layer, packed, asking, kept in _tokens_by_layer(model.encoder.layer, whole, focus_only, narrow_from):
        states = states.to(layer.output.LayerNorm.weight.dtype)
        attention = layer.attention.self
        read = queried = states.to(dtype)
        if kept is not None:
            states, queried = states[kept], read[kept]
        query, key, value = (
            part.unflatten(1, (model.config.num_attention_heads, -1))
            for part in (attention.query(queried), attention.key(read), attention.value(read))
        )
        context = packed.attend(asking, query, key, value, attention.dropout.p * attention.training)
        states = layer.attention.output(context, states)
        states = layer.output(layer.intermediate(states), states)
    return states


def run_modernbert(model: Any, whole: Packed, dtype: torch.dtype, focus_only: bool, narrow_from: int | None) -> Tensor:
    states = model.embeddings(input_ids=whole.ids)
    turns = {}
    for kind in set(model.config.layer_types):
        angles = model.rotary_emb(states.float(), whole.positions[None], kind)
        cos, sin = (part[0, :, None, None].unflatten(-1, (2, -1)).to(dtype) for part in angles)
        turns[kind] = cos, sin * sin.new_tensor([[-1], [1]])
    for layer, packed, asking, kept in _tokens_by_layer(model.layers, whole, focus_only, narrow_from):
        attention, (cos, sin) = layer.attn, turns[layer.attention_type]
        # [tokens, query, key and value, heads, halves, half a head]
        parts = attention.Wqkv(layer.attn_norm(states)).unflatten(1, (3, -1, 2, attention.head_dim // 2))
        turning, value = parts.split([2, 1], 1)
        query, key = torch.addcmul(turning * cos, turning.flip(3), sin).flatten(3).unbind(1)
        if kept is not None:
            states, query = states[kept], query[kept]
            turns = {kind: (cos[kept], sin[kept]) for kind, (cos, sin) in turns.items()}
        dropout = attention.attention_dropout * attention.training
        context = packed.attend(asking, query, key, value[:, 0].flatten(2), dropout, attention.sliding_window)
        states = states + attention.out_drop(attention.Wo(context))
        states = states + layer.mlp(layer.mlp_norm(states))
    return model.final_norm(states)


def _tokens_by_layer(
    layers: Any, packed: Packed, focus_only: bool, narrow_from: int | None
) -> Iterator[tuple[Any, Packed, Packed, Tensor | None]]:
    """Each layer, the tokens that it reads, those that it must compute, and their index if they are fewer."""
    for number, layer in enumerate(layers, 1):
        asking, kept = packed, None
        if number == len(layers) and focus_only:
            asking, kept = packed.focused()
        elif number == narrow_from:
            asking, kept = packed.narrowed()
        yield layer, packed, asking, kept
        packed = asking


def first_position(config: Any) -> int:
    return config.pad_token_id + 1 if config.model_type.endswith("roberta") else 0
