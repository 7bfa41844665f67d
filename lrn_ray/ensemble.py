"""Joining trained networks into one model, whose decider reads their mean evidence."""

from dataclasses import replace

from lrn_ray.config import Thresholds
from lrn_ray.evidence import Evidence
from lrn_ray.model.description import Description
from lrn_ray.run_folder import RunFolder
from lrn_ray.storage import copy, remove, staged
from lrn_ray.terminal import console
from lrn_ray.thresholds import load_dev


def assemble(run: RunFolder, members: list[RunFolder]) -> None:
    """Leaves `run` as a training would. The members' cached dev evidence saves every encoder pass."""
    first, *others = (Evidence.load(member.dev_scores) for member in members)
    with staged(run.dev_scores) as draft:
        first.averaged_with(others).save(draft)
    copy(members[0].history, run.history)
    description = replace(Description.load(members[0].model), members=len(members))
    decider, dev_f1 = load_dev(run, description).fit_with_best_decision(Thresholds())
    remove(run.model)
    for member, folder in zip(members, description.network_folders(run.model), strict=True):
        copy(member.model, folder)
    replace(description, decider=decider, dev_f1=dev_f1).save(run.model)
    remove(run.members)
    console.print(f"The ensemble: dev F1 {dev_f1:.2f}")
