"""The forward pass over packed prompts, on the weights of transformers' modules.

It serves training and inference alike, and copies less between the matrix products than transformers' own.
"""

from typing import Any

import torch
from torch import Tensor

from lrn_ray.packing import Packed


def run_bert(model: Any, packed: Packed, dtype: torch.dtype, focus_only: bool) -> Tensor:
    """For RoBERTa too. The products are in `dtype`."""
    ids, positions = packed.ids[None], packed.positions[None] + first_position(model.config)
    states = model.embeddings(input_ids=ids, position_ids=positions, token_type_ids=torch.zeros_like(ids))[0]
    for layer in model.encoder.layer:
        states = states.to(layer.output.LayerNorm.weight.dtype)
        attention = layer.attention.self
        read = asking = states.to(dtype)
        if focus_only and layer is model.encoder.layer[-1]:  # no later layer looks at the other tokens
            states, asking = states[packed.focus], read[packed.focus]
        query, key, value = (
            part.unflatten(1, (model.config.num_attention_heads, -1))
            for part in (attention.query(asking), attention.key(read), attention.value(read))
        )
        context = packed.attend(query, key, value, attention.dropout.p * attention.training)
        states = layer.attention.output(context, states)
        states = layer.output(layer.intermediate(states), states)
    return states


def run_modernbert(model: Any, packed: Packed, dtype: torch.dtype, focus_only: bool) -> Tensor:
    states = model.embeddings(input_ids=packed.ids)
    turns = {}
    for kind in set(model.config.layer_types):
        angles = model.rotary_emb(states.float(), packed.positions[None], kind)
        cos, sin = (part[0, :, None, None].unflatten(-1, (2, -1)).to(dtype) for part in angles)
        turns[kind] = cos, sin * sin.new_tensor([[-1], [1]])
    for layer in model.layers:
        attention, (cos, sin) = layer.attn, turns[layer.attention_type]
        # [tokens, query, key and value, heads, halves, half a head]
        parts = attention.Wqkv(layer.attn_norm(states)).unflatten(1, (3, -1, 2, attention.head_dim // 2))
        turning, value = parts.split([2, 1], 1)
        query, key = torch.addcmul(turning * cos, turning.flip(3), sin).flatten(3).unbind(1)
        dropout = attention.attention_dropout * attention.training
        context = packed.attend(query, key, value[:, 0].flatten(2), dropout, attention.sliding_window)
        if focus_only and layer is model.layers[-1]:
            states, context = states[packed.focus], context[packed.focus]
        states = states + attention.out_drop(attention.Wo(context))
        states = states + layer.mlp(layer.mlp_norm(states))
    return model.final_norm(states)


def first_position(config: Any) -> int:
    return config.pad_token_id + 1 if config.model_type.endswith("roberta") else 0
