"""The part of a model folder that is not weights: settings, labels, decider and card. It needs no torch."""

import os
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from lrn_ray.config import AttributeConfig, ModelConfig
from lrn_ray.decider import Decider
from lrn_ray.errors import InputError
from lrn_ray.files import read_json, read_versioned, write_json, write_text
from lrn_ray.labels import LabelSet
from lrn_ray.storage import Location, locate

# Later formats added settings and ensembles. Their defaults are what format 1 meant.
FORMAT_VERSION = 4
MANIFEST = "lrn.json"

_HUB_ID = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>[\w.-]+))?")
_CARD = """\
---
library_name: lrn-ray
tags: [entity-typing]
---

# An lrn-ray entity typer

A Label Reasoning Network (Liu et al., EMNLP 2021) that types mentions with {labels:,} labels, of which {seen:,}
occurred in its training data. It was made with lrn-ray {version}.

```python
from lrn_ray import EntityTyper

EntityTyper.from_pretrained("path/to/this/folder").predict(["They were arrested by [[FBI agents]]."])
```

| Part | Value |
|---|---|
| Fine-tuned encoder | `{model.encoder}`, revision `{model.revision}`{others} |
| Frozen masked LM, not in this folder | {masked_lm} |
| Word vectors | `{vectors}` |
| Thresholds | θc {thresholds.theta_c:.3f}, θs {thresholds.theta_s:.3f}, decision {thresholds.decision:.3f} |
| Macro F1 on dev, on which scores and thresholds were fitted. A student's is what its teacher expects | {dev_f1:.1f} |

Scores are calibrated for text like the dev split. The model carries the biases of its encoder and training data, and
it guesses traits such as gender or occupation from little evidence. Their licences apply to it.
"""


def find_model(name: str | os.PathLike[str], revision: str | None = None) -> Location:
    """A folder, a URI, or the download of a hub id: `owner/name`, or `owner/name@revision`."""
    folder = locate(name)
    hub_id = _HUB_ID.fullmatch(name) if isinstance(name, str) else None
    # Where the first part is a folder here, this is a mistyped path, and must not fetch a stranger's model.
    if hub_id is None or Path(hub_id["owner"]).exists():
        return folder
    from lrn_ray.hub import download

    return download(hub_id["id"], revision or hub_id["revision"], ["*.json", "*.txt", "*.model", "*.safetensors"])


def portable_name(name: str | os.PathLike[str]) -> str:
    """A name for the model that means the same to every worker: an absolute path, a URI, or a hub id and commit."""
    folder = find_model(name)
    return str(folder.resolve()) if folder == locate(name) else f"{str(name).partition('@')[0]}@{folder.name}"


@dataclass(frozen=True)
class Description:
    model: ModelConfig
    attributes: AttributeConfig
    labels: LabelSet
    decider: Decider
    dev_f1: float
    members: int = 0
    """An ensemble's count of networks. Its `model` settings are those of the first."""

    def network_folders(self, folder: Location) -> list[Location]:
        """Each is a model folder of its own."""
        return [folder / "members" / str(number) for number in range(1, self.members + 1)] or [folder]

    @classmethod
    def load(cls, folder: Location) -> "Description":
        if not folder.exists():
            raise InputError(f"{folder} is not a model folder: it does not exist")
        if not (folder / MANIFEST).is_file():
            hint = f"; did you mean {folder / 'model'}?" if (folder / "model" / MANIFEST).is_file() else ""
            raise InputError(f"{folder} is not a model folder: it holds no {MANIFEST}{hint}")
        manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION)
        try:
            counts = read_json(folder / "labels.json")
            return cls(
                ModelConfig.model_validate(manifest["model"]),
                AttributeConfig.model_validate(manifest["attributes"]),
                LabelSet(tuple(counts), tuple(counts.values())),
                Decider.model_validate(manifest["decider"]),
                manifest["dev_f1"],
                int(manifest.get("members", 0)),
            )
        except (OSError, KeyError, ValueError, AttributeError, TypeError) as error:
            raise InputError(f"{folder}: the model is damaged: {error}") from None

    def save(self, folder: Location) -> None:
        write_json(folder / "labels.json", self.labels.count_by_name)
        settings = {name: getattr(self, name).model_dump() for name in ("model", "attributes", "decider")}
        facts = {"format_version": FORMAT_VERSION, **settings, "dev_f1": self.dev_f1, "members": self.members}
        write_json(folder / MANIFEST, facts)
        card = _CARD.format(
            labels=len(self.labels.names),
            seen=sum(map(bool, self.labels.counts)),
            version=version("lrn-ray"),
            model=self.model,
            others=f", first of the {self.members} networks in `members/`" if self.members else "",
            masked_lm=f"`{lm.masked_lm}`, revision `{lm.revision}`" if (lm := self.attributes).templates else "None",
            vectors=self.model.graph.glove or self.model.graph.vectors,
            thresholds=self.decider.thresholds,
            dev_f1=self.dev_f1,
        )
        write_text(folder / "README.md", card)
