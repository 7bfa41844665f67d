"""Optimisation steps for one worker of one or many. It needs no Ray."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import distributed, nn

from lrn_ray.attributes import Example
from lrn_ray.config import TrainConfig
from lrn_ray.errors import InputError
from lrn_ray.masked_lm import MaskedLM
from lrn_ray.model.network import LabelReasoningNetwork


def place_in_group() -> tuple[int, int]:
    """This worker's rank, and the number of workers."""
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


class Trainer:
    """Every worker is given the whole batch and computes its share, so the worker count changes no step."""

    def __init__(self, network: LabelReasoningNetwork, config: TrainConfig, total_steps: int) -> None:
        self.network = network
        self.steps_done = 0
        self._config = config
        self._total_steps = total_steps
        self._rank, self._workers = place_in_group()
        self._freeze()
        self._optimizer = torch.optim.AdamW(self._parameter_groups(), fused=True)
        self._rates = [group["lr"] for group in self._optimizer.param_groups]
        self._model: nn.Module = network
        if self._workers > 1:
            self._model = nn.parallel.DistributedDataParallel(
                network, broadcast_buffers=False, gradient_as_bucket_view=True
            )

    def step(self, batch: Sequence[Example]) -> float:
        """One update. Returns the batch's mean loss."""
        # Seeded by step, so that a resumed run draws the dropout that it would have drawn.
        torch.manual_seed(hash((self._config.seed, self.steps_done, self._rank)))
        self.network.train()
        self.network.encoder.train(self._config.encoder_dropout)
        share = batch[self._rank :: self._workers]
        # A worker with no share of a short batch must still take part in averaging the gradients.
        # Autocast keeps its bf16 copies of the weights until its outermost block ends.
        with torch.autocast(self.network.device.type, enabled=False):
            loss = self._model(share or batch[:1]).sum() * bool(share) / len(batch)
        (loss * self._workers).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), self._config.clip, foreach=True)
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * self._schedule()
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.network.eval()
        self.steps_done += 1
        loss = loss.detach()
        if self._workers > 1:
            distributed.all_reduce(loss)
        if not loss.isfinite():
            raise InputError(f"the loss is not finite at step {self.steps_done}; lower the rates under `train`")
        return float(loss)

    def save_state(self, path: Path) -> None:
        state = self._optimizer.state_dict()["state"]
        tensors = {f"{index}.{name}": value for index, moments in state.items() for name, value in moments.items()}
        save_file({**tensors, "steps_done": torch.tensor(self.steps_done)}, path)

    def load_state(self, path: Path) -> None:
        tensors = load_file(path)
        self.steps_done = int(tensors.pop("steps_done"))
        whole = self._optimizer.state_dict()
        for key, value in tensors.items():
            index, name = key.split(".")
            whole["state"].setdefault(int(index), {})[name] = value
        self._optimizer.load_state_dict(whole)

    def _schedule(self) -> float:
        """Linear warm-up, then linear decay."""
        warmup = max(1.0, self._config.warmup * self._total_steps)
        decay = (self._total_steps - self.steps_done) / max(1.0, self._total_steps - warmup)
        return min(1.0, (self.steps_done + 1) / warmup, decay)

    def _freeze(self) -> None:
        encoder = self.network.encoder
        if self._config.frozen_layers > len(encoder.layers):
            raise InputError(f"train.frozen_layers is over the encoder's {len(encoder.layers)} layers")
        if not self.network.config.has_mask:
            encoder.requires_grad_(False).layers.requires_grad_(True)  # the LM head goes unused
        encoder.net.base_model.embeddings.requires_grad_(False)
        encoder.layers[: self._config.frozen_layers].requires_grad_(False)
        if isinstance(encoder, MaskedLM):
            encoder.vocabulary.requires_grad_(False)

    def _parameter_groups(self) -> list[dict[str, object]]:
        network, config = self.network, self._config
        # A parameter joins the first group whose prefix its name has.
        groups = (
            ("encoder.", config.encoder_rate, config.weight_decay),
            ("readout.offsets", config.offset_rate, config.weight_decay),
            ("readout.bias" if network.config.readout == "linear" else "readout.", config.prior_rate, 0.0),
            ("", config.reasoning_rate, config.weight_decay),
        )
        left = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        return [
            {
                "params": [left.pop(name) for name in list(left) if name.startswith(prefix)],
                "lr": rate,
                "weight_decay": decay,
            }
            for prefix, rate, decay in groups
        ]
