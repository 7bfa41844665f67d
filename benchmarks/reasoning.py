"""Dev F1 of a finished run with one kind of evidence withheld and the decider refitted. Nothing is retrained.

python benchmarks/reasoning.py RUN
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from lrn_ray.decider import DevScores
from lrn_ray.evidence import CUE_KINDS, LEXICAL_KINDS, Evidence
from lrn_ray.model.description import Description
from lrn_ray.run_folder import RunFolder
from lrn_ray.shards import read_examples

WITHHELD = {
    "nothing": (),
    "graph": ("activation",),
    "decoder": ("marginal", "step"),
    "associations": ("association",),
    "lexicon": ("lexical",),
}


def without_attributes(evidence: Evidence, kind: str) -> Evidence:
    """Neither their edges, their associations nor their kin."""
    stays = evidence.is_entity == (kind == "context")
    return replace(
        evidence,
        edge_weight=evidence.edge_weight * stays[..., None],
        association=evidence.association * (np.array(CUE_KINDS) != kind),
        lexical=evidence.lexical * (np.array(LEXICAL_KINDS) != f"kin_of_{kind}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = RunFolder(parser.parse_args().run)
    description, evidence = Description.load(run.model), Evidence.load(run.dev_scores)
    dev = read_examples(run.shards("dev"))
    remaining = {
        name: replace(evidence, **{array: 0 * getattr(evidence, array) for array in arrays})
        for name, arrays in WITHHELD.items()
    } | {f"{kind} attributes": without_attributes(evidence, kind) for kind in ("context", "entity")}
    for name, rest in remaining.items():
        _, f1 = DevScores(rest, dev, description.labels).fit_with_best_decision(description.decider.thresholds)
        print(f"{name:<20}{f1:.2f}")


if __name__ == "__main__":
    main()
