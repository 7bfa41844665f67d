"""Attributes into Parquet."""

from collections.abc import Mapping
from contextlib import ExitStack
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
from lrn_ray.stages.mapping import map_shards
from lrn_ray.storage import Location, move
from lrn_ray.work import Transform, Work

# Format 2 added the columns `extra` and `offset`, and the manifest's last two keys.
FORMAT_VERSION = 2
# Parquet readers skip names that start with an underscore.
MANIFEST = "_attributes.json"
REJECTS = "_rejects.jsonl"


def preprocess(cluster: Cluster, jobs: Mapping[Location, Source], config: Config) -> None:
    """Bring each folder up to date with its source and the (pinned) settings. It changes only when it is whole."""
    models = local_files(config.attributes)
    digests = {key: digest(path) for key, path in models.items()}
    pending: dict[Location, tuple[Work, dict[str, Any]]] = {}
    for out, source in jobs.items():
        manifest = {
            "format_version": FORMAT_VERSION,
            "source_sha256": digest(source.path),
            "attributes": config.attributes.model_dump(mode="json"),
            "models_sha256": digests,
            # The label set decides which rows are skipped.
            "skipping": fingerprint(sorted(source.allowed or ())) if config.data.skip_invalid else None,
        }
        work = Work.beside(out, manifest)
        # Whole results beside a folder without a manifest: a move within an object store was cut short.
        if not (work.results / MANIFEST).is_file():
            if _is_current(out, manifest):
                continue
            _refuse_others(out)
        pending[out] = (work, manifest)
    if not pending:
        return
    cluster.require_visible([work.root.parent for work, _ in pending.values()], models.values())
    with ExitStack() as stack:
        for out, (work, _) in pending.items():
            stack.enter_context(work.dropped_if_useless())
            work.load(jobs[out], config.compute.shard_rows, config.data.skip_invalid)
        folders = {work.rows: work.results for work, _ in pending.values()}
        map_shards(cluster, partial(_load_extractor, config.attributes), folders, config, "Attributes")
    for out, (work, manifest) in pending.items():
        if config.data.skip_invalid:
            work.report_rejects(work.results / REJECTS, out / REJECTS)
        write_json(work.results / MANIFEST, manifest)
        move(work.results, out, MANIFEST)
        work.finish()


def _is_current(out: Location, manifest: dict[str, Any]) -> bool:
    if not (out / MANIFEST).is_file():
        return False
    stored = read_versioned(out / MANIFEST, FORMAT_VERSION)
    # Through the settings' class, so that one added since counts as its default.
    stored["attributes"] = AttributeConfig.model_validate(stored["attributes"]).model_dump(mode="json")
    return all(manifest[key] == value for key, value in stored.items() if key != "format_version")


def _refuse_others(out: Location) -> None:
    refuse_foreign(out, MANIFEST)
    ours = {MANIFEST, REJECTS, *(shard.name for shard in shards_in(out))}
    if others := {path.name for path in out.glob("[!.]*")} - ours:
        raise InputError(f"replacing the attributes in {out} would delete {min(others)}; move it")


def _load_extractor(config: AttributeConfig, compute: ComputeConfig) -> Transform:
    from lrn_ray.attributes.extractor import AttributeExtractor

    extract = AttributeExtractor(config, compute)
    return lambda table: examples_table(extract([as_record(row) for row in rows_from(table)]))
