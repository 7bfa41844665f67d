"""Attributes into Parquet."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from lrn_ray.config import AttributeConfig, ComputeConfig, Config
from lrn_ray.errors import InputError
from lrn_ray.files import digest, fingerprint, read_versioned, refuse_foreign, write_json
from lrn_ray.formats import Source
from lrn_ray.hub import local_files
from lrn_ray.records import as_record
from lrn_ray.shards import examples_table, rows_from, shards_in
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.mapping import Load, map_shards
from lrn_ray.storage import Location, move
from lrn_ray.work import Transform, Work

# Format 2 added the columns `extra` and `offset`, and the manifest's last two keys.
FORMAT_VERSION = 2
# Parquet readers skip names that start with an underscore.
MANIFEST = "_attributes.json"
REJECTS = "_rejects.jsonl"


@dataclass(frozen=True)
class Derivation:
    """How a source becomes a folder of Parquet shards, and all else that decides their content."""

    description: str
    manifest_name: str
    settings: dict[str, Any]
    load: Load
    models: Iterable[Location] = ()


def preprocess(cluster: Cluster, jobs: Mapping[Location, Source], config: Config) -> None:
    """The attribute settings must be pinned."""
    models = local_files(config.attributes)
    settings = {
        "attributes": config.attributes.model_dump(mode="json"),
        "models_sha256": {key: digest(path) for key, path in models.items()},
    }
    load = partial(_load_extractor, config.attributes)
    derive(cluster, jobs, config, Derivation("Attributes", MANIFEST, settings, load, models.values()))


def derive(cluster: Cluster, jobs: Mapping[Location, Source], config: Config, how: Derivation) -> None:
    """Bring each folder up to date with its source. It changes only when it is whole."""
    pending: dict[Location, tuple[Work, dict[str, Any]]] = {}
    for out, source in jobs.items():
        manifest = {
            "format_version": FORMAT_VERSION,
            "source_sha256": digest(source.path),
            **how.settings,
            # The label set decides which rows are skipped.
            "skipping": fingerprint(sorted(source.allowed or ())) if config.data.skip_invalid else None,
        }
        work = Work.beside(out, manifest)
        # Whole results beside a folder without a manifest: a move within an object store was cut short.
        if not (work.results / how.manifest_name).is_file():
            if _is_current(out / how.manifest_name, manifest):
                continue
            _refuse_others(out, how.manifest_name)
        pending[out] = (work, manifest)
    if not pending:
        return
    cluster.require_visible([work.root.parent for work, _ in pending.values()], how.models)
    with ExitStack() as stack:
        for out, (work, _) in pending.items():
            stack.enter_context(work.dropped_if_useless())
            work.load(jobs[out], config.compute.shard_rows, config.data.skip_invalid)
        map_shards(
            cluster, how.load, {work.rows: work.results for work, _ in pending.values()}, config, how.description
        )
    for out, (work, manifest) in pending.items():
        if config.data.skip_invalid:
            work.report_rejects(work.results / REJECTS, out / REJECTS)
        write_json(work.results / how.manifest_name, manifest)
        move(work.results, out, how.manifest_name)
        work.finish()


def _is_current(path: Location, manifest: dict[str, Any]) -> bool:
    if not path.is_file():
        return False
    stored = read_versioned(path, FORMAT_VERSION)
    if "attributes" in stored:  # through the settings' class, so that one added since counts as its default
        stored["attributes"] = AttributeConfig.model_validate(stored["attributes"]).model_dump(mode="json")
    return all(manifest[key] == value for key, value in stored.items() if key != "format_version")


def _refuse_others(out: Location, manifest_name: str) -> None:
    refuse_foreign(out, manifest_name)
    ours = {manifest_name, REJECTS, *(shard.name for shard in shards_in(out))}
    if others := {path.name for path in out.glob("[!.]*")} - ours:
        raise InputError(f"replacing the shards in {out} would delete {min(others)}; move it")


def _load_extractor(config: AttributeConfig, compute: ComputeConfig) -> Transform:
    from lrn_ray.attributes.extractor import AttributeExtractor

    extract = AttributeExtractor(config, compute)
    return lambda table: examples_table(extract([as_record(row) for row in rows_from(table)]))
