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
from lrn_ray.config import Config, Thresholds
from lrn_ray.decider import DevScores
from lrn_ray.evidence import Evidence
from lrn_ray.files import read_json, write_json
from lrn_ray.hardware import pick_device, pick_dtype
from lrn_ray.labels import LabelSet
from lrn_ray.model.description import Description
from lrn_ray.model.network import LabelReasoningNetwork
from lrn_ray.model.weights import load_network, save_network
from lrn_ray.run_folder import DEV_SCORES, HISTORY, MODEL
from lrn_ray.shards import chunks, count_rows, read_examples, shuffled_examples
from lrn_ray.training import Trainer, place_in_group

_OPTIMIZER = "optimizer.safetensors"
_CENTRING_SAMPLE = 32


class Epochs:
    """Iterating trains one epoch at a time. In between, `save` writes a checkpoint."""

    def __init__(
        self,
        config: Config,
        labels: LabelSet,
        train: list[Path],
        dev: list[Path],
        checkpoint: Path | None = None,
        on_step: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._config, self._train, self._dev, self._on_step = config, train, read_examples(dev), on_step
        self.history: list[dict[str, Any]] = read_json(checkpoint / HISTORY) if checkpoint else []
        torch.manual_seed(config.train.seed)
        if checkpoint:
            network = load_network(checkpoint / MODEL, Description.load(checkpoint / MODEL))
        else:
            network = LabelReasoningNetwork.untrained(config.model, config.attributes, labels, self._shuffled(0))
        device = pick_device(config.compute)
        network.to(device).eval().encoder_dtype = pick_dtype(config.compute.precision, device)
        if not checkpoint:
            network.centre(list(islice(self._shuffled(0), _CENTRING_SAMPLE)))
        self.trainer = Trainer(network, config.train, config.train.steps(count_rows(train)))
        if checkpoint:
            self.trainer.load_state(checkpoint / _OPTIMIZER)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for epoch in range(len(self.history) + 1, self._config.train.epochs + 1):
            losses = []
            for batch in chunks(self._shuffled(epoch), self._config.train.batch_size):
                losses.append(round(self.trainer.step(batch), 4))
                self._on_step(self.trainer.steps_done)
            self._evidence = self._score_dev()
            dev = DevScores(self._evidence, [example.record for example in self._dev], self.trainer.network.labels)
            self._decider, dev_f1 = dev.fit_with_best_decision(Thresholds())
            self.history.append({"epoch": epoch, "dev_f1": dev_f1, "losses": losses})
            yield {"epoch": epoch, "dev_f1": dev_f1, "loss": float(np.mean(losses))}

    def save(self, checkpoint: Path) -> None:
        network = self.trainer.network
        save_network(network, checkpoint / MODEL)
        dev_f1 = self.history[-1]["dev_f1"]
        Description(network.config, network.attributes, network.labels, self._decider, dev_f1).save(checkpoint / MODEL)
        self._evidence.save(checkpoint / DEV_SCORES)
        write_json(checkpoint / HISTORY, self.history)
        if len(self.history) < self._config.train.epochs:
            self.trainer.save_state(checkpoint / _OPTIMIZER)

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
