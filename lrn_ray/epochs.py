"""Training epoch by epoch, with dev scoring and checkpoints, for one worker of one or many. It needs no Ray."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed

from lrn_ray.attributes import Example
from lrn_ray.chunks import chunks
from lrn_ray.config import Config, Thresholds
from lrn_ray.decider import DevScores
from lrn_ray.evidence import Evidence
from lrn_ray.files import local_folder, read_json, write_json
from lrn_ray.hardware import pick_device, pick_dtype
from lrn_ray.labels import LabelSet
from lrn_ray.model.adapting import adapted
from lrn_ray.model.description import Description, find_model
from lrn_ray.model.network import LabelReasoningNetwork
from lrn_ray.model.weights import load_network, save_network
from lrn_ray.run_folder import DEV_SCORES, HISTORY, MODEL
from lrn_ray.shards import count_rows, read_examples, shuffled_examples
from lrn_ray.storage import Location
from lrn_ray.training import Trainer, place_in_group

_OPTIMIZER = "optimizer.safetensors"
# The losses since dev was last scored, in a checkpoint that falls between two scorings.
_LOSSES = "losses.json"
_CENTRING_SAMPLE = 32


def is_finished(history: list[dict[str, Any]], config: Config) -> bool:
    return bool(history) and history[-1]["epoch"] == config.train.epochs


class Epochs:
    """Iterating trains. It pauses after scoring dev, and within long epochs, for `save` to write a checkpoint."""

    def __init__(
        self,
        config: Config,
        labels: LabelSet,
        train: list[Location],
        dev: list[Location],
        checkpoint: Path | None = None,
        on_step: Callable[[int, float], None] = lambda *_: None,
    ) -> None:
        self._config, self._train, self._dev, self._on_step = config, train, read_examples(dev), on_step
        self.history: list[dict[str, Any]] = read_json(checkpoint / HISTORY) if checkpoint else []
        self._losses: list[float] = (
            read_json(checkpoint / _LOSSES) if checkpoint and (checkpoint / _LOSSES).exists() else []
        )
        torch.manual_seed(config.train.seed)
        if checkpoint:
            network = load_network(checkpoint / MODEL, config.model, config.attributes, labels)
        elif config.train.init:
            network = adapted(local_folder(find_model(config.train.init)), config, labels, self._shuffled(0))
        else:
            network = LabelReasoningNetwork.untrained(config.model, config.attributes, labels, self._shuffled(0))
        device = pick_device(config.compute)
        network.to(device).eval().encoder.dtype = pick_dtype(config.compute.precision, device)
        if not checkpoint:
            network.centre(list(islice(self._shuffled(0), _CENTRING_SAMPLE)))
        self._steps_per_epoch = math.ceil(count_rows(train) / config.train.batch_size)
        self.trainer = Trainer(network, config.train, self._steps_per_epoch * config.train.epochs)
        if checkpoint:
            self.trainer.load_state(checkpoint / _OPTIMIZER)

    def __iter__(self) -> Iterator[dict[str, Any] | None]:
        """At each pause: the epoch, its loss and its dev F1, or None if dev was not scored."""
        config, trainer = self._config.train, self.trainer
        if not config.epochs:
            yield self._finish(0)
        finished, skipped = divmod(trainer.steps_done, self._steps_per_epoch)
        for epoch in range(finished + 1, config.epochs + 1):
            is_scored = epoch % config.score_every == 0 or epoch == config.epochs
            for batch in islice(chunks(self._shuffled(epoch), config.batch_size), skipped, None):
                self._losses.append(round(trainer.step(batch), 4))
                self._on_step(trainer.steps_done, self._losses[-1])
                is_scored_next = is_scored and trainer.steps_done % self._steps_per_epoch == 0
                if trainer.steps_done % self._config.compute.checkpoint_steps == 0 and not is_scored_next:
                    yield None
            skipped = 0
            if is_scored:
                yield self._finish(epoch)

    def save(self, checkpoint: Path) -> None:
        network = self.trainer.network
        save_network(network, checkpoint / MODEL)
        write_json(checkpoint / HISTORY, self.history)
        if not is_finished(self.history, self._config):
            self.trainer.save_state(checkpoint / _OPTIMIZER)
        if self._losses:
            write_json(checkpoint / _LOSSES, self._losses)
            return
        dev_f1 = self.history[-1]["dev_f1"]
        Description(network.config, network.attributes, network.labels, self._decider, dev_f1).save(checkpoint / MODEL)
        self._evidence.save(checkpoint / DEV_SCORES)

    def _finish(self, epoch: int) -> dict[str, Any]:
        self._evidence = self._score_dev()
        dev = DevScores(self._evidence, self._dev, self.trainer.network.labels, self._config.model.rule)
        self._decider, dev_f1 = dev.fit_with_best_decision(Thresholds())
        losses, self._losses = self._losses, []
        self.history.append({"epoch": epoch, "dev_f1": dev_f1, "losses": losses})
        return {"epoch": epoch, "dev_f1": dev_f1, "loss": float(np.mean(losses)) if losses else None}

    def _shuffled(self, epoch: int) -> Iterator[Example]:
        return shuffled_examples(self._train, f"{self._config.train.seed}/{epoch}")

    def _score_dev(self) -> Evidence:
        """Each worker scores a slice, and no row is dropped to make the slices equal."""
        rank, workers = place_in_group()
        size = math.ceil(len(self._dev) / workers)
        share = self._dev[rank * size : (rank + 1) * size]
        own = self.trainer.network.score(share) if share else None
        parts = [own] * workers
        if workers > 1:
            distributed.all_gather_object(parts, own)
        return Evidence.concatenate([part for part in parts if part is not None])
