"""A whole search: shared attributes, the trials, and the best one's model, recipe, scores and report."""

from lrn_ray.config import Config
from lrn_ray.errors import InputError
from lrn_ray.plan import Plan, pin
from lrn_ray.run_folder import RunFolder
from lrn_ray.search.folder import SearchFolder
from lrn_ray.search.space import VARIANT, Space
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.run import evaluate, extract
from lrn_ray.storage import Location


def search(config: Config, data: str | None, space: Space, out: Location, address: str | None) -> SearchFolder:
    if config.ensemble:
        raise InputError("a search trains one network a trial; search each member of the ensemble on its own")
    plan, folder = Plan.make(config, data), SearchFolder(out, space)
    with folder.claim(plan.manifest), Cluster(address, RunFolder(out).log) as cluster:
        is_done = RunFolder(out).metrics.exists() and all(trial.state != "running" for trial in folder.trials)
        if not is_done or len(folder.trials) < space.count:
            cluster.require_visible([folder.root], plan.models)
            # Extracted now, with all the cluster's cores, and not by trials that would race for them.
            for settings in ({}, *(space.settings({VARIANT: name}) for name in space.variants)):
                variant = pin(config.updated(settings))[0]
                extract(cluster, folder.run(variant), plan.dataset, variant, ("train", "dev"))
            cluster.start()
            from lrn_ray.stages.trials import run_search

            run_search(cluster, folder, config, plan)
            folder.write_table()
            if folder.best is None:
                raise InputError(f"every trial failed; the first: {folder.trials[0].error}")
            best = Plan.make(config.updated(space.settings(folder.best.point)), data)
            folder.publish(folder.best, best.config)
            run = folder.run(best.config)
            extract(cluster, run, best.dataset, best.config, best.dataset.splits)
            evaluate(cluster, run, best.dataset, best.config)
        assert folder.best
        from lrn_ray.report import write_report

        write_report(folder.run(pin(config.updated(space.settings(folder.best.point)))[0]), folder, config)
    return folder
