"""Scores for phrases that a user gives, whether or not they are among the model's labels."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from lrn_ray.evidence import Evidence
from lrn_ray.model.network import LabelReasoningNetwork

# A new phrase borrows from the model's labels whose word vectors are nearer to it than this.
_LEAST_COSINE = 0.5


class PhraseScorer:
    """A phrase that is one of the model's labels keeps that label's score. A new one is scored by its name."""

    @torch.no_grad()
    def __init__(self, network: LabelReasoningNetwork, phrases: Sequence[str]) -> None:
        self._label_words = network.graph.label_vectors.cpu().numpy()
        self._known = np.array([network.labels.index_by_phrase.get(phrase, -1) for phrase in phrases], dtype=int)
        words = network.graph.vectors(phrases) if phrases else torch.zeros(0, network.graph.vectors.size)
        self._words = words.numpy()
        self._rows = network.readout_rows(phrases, words.to(network.device), torch.from_numpy(self._known))

    @torch.no_grad()
    def __call__(self, evidence: Evidence, scores: np.ndarray, summaries: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """[mentions, phrases]: each score, and the place on the shortlist that it came from, or -1."""
        weight, bias = self._rows
        by_name = expit(torch.addmm(bias, summaries, weight.T).cpu().numpy())
        found, places = by_name.astype(float), np.full(by_name.shape, -1)
        is_new, columns = self._known < 0, np.arange(len(self._known))
        for row, shortlist in enumerate(evidence.label):
            nearness = (self._label_words[shortlist] @ self._words.T - _LEAST_COSINE) / (1 - _LEAST_COSINE)
            links = np.where(is_new, nearness.clip(0, 1), shortlist[:, None] == self._known)
            best = (links * scores[row, :, None]).argmax(0)
            borrowed = links[best, columns] * scores[row, best]
            taken = borrowed > np.where(is_new, by_name[row], 0)
            found[row, taken], places[row, taken] = borrowed[taken], best[taken]
        return found, places
