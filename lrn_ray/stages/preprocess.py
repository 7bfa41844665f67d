"""Attributes into Parquet."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lrn_ray.config import AttributeConfig, ComputeConfig
from lrn_ray.errors import InputError
from lrn_ray.files import digest, fingerprint, read_versioned, refuse_foreign, staged, write_json
from lrn_ray.records import Record
from lrn_ray.shards import examples_table, records_from, shards_in, write_record_shards
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.mapping import Transform, map_shards

FORMAT_VERSION = 1
# Parquet readers skip names that start with an underscore.
MANIFEST = "_attributes.json"


@dataclass(frozen=True)
class Job:
    """A file, its records (not yet read), and the folder for their attributes."""

    source: Path
    records: Iterable[Record]
    out: Path


def preprocess(cluster: Cluster, jobs: Iterable[Job], config: AttributeConfig, compute: ComputeConfig) -> None:
    """Bring each `out` up to date with its source and the (pinned) settings.

    Work goes on in a hidden folder, where a stopped job resumes, and `out` changes only when it is whole.
    """
    pending: dict[Path, tuple[Path, dict[str, Any]]] = {}
    try:
        for job in jobs:
            refuse_foreign(job.out, MANIFEST)
            manifest = {
                "format_version": FORMAT_VERSION,
                "source_sha256": digest(job.source),
                "attributes": config.model_dump(mode="json"),
            }
            if (job.out / MANIFEST).exists() and _stored(job.out) == manifest:
                continue
            if others := set(job.out.glob("[!.]*")) - {job.out / MANIFEST, *shards_in(job.out)}:
                raise InputError(f"replacing the attributes in {job.out} would delete {min(others).name}; move it")
            out = job.out.resolve()
            work = out.with_name(f".{out.name}.partial-{fingerprint(manifest)}")
            pending[work] = (out, manifest)
            if not (work / "records").exists():
                with staged(work / "records") as draft:
                    write_record_shards(job.records, draft, compute.shard_rows)
        folders = {work / "records": work / "attributes" for work in pending}
        map_shards(cluster, partial(_load_extractor, config), folders, compute, "Attributes")
    except InputError:
        for work in pending:
            shutil.rmtree(work, ignore_errors=True)
        raise
    for work, (out, manifest) in pending.items():
        write_json(work / "attributes" / MANIFEST, manifest)
        with staged(out) as draft:
            (work / "attributes").rename(draft)
        shutil.rmtree(work)


def _stored(folder: Path) -> dict[str, Any]:
    # Through the settings' class, so that one added since counts as its default.
    manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION)
    return manifest | {"attributes": AttributeConfig.model_validate(manifest["attributes"]).model_dump(mode="json")}


def _load_extractor(config: AttributeConfig, compute: ComputeConfig) -> Transform:
    from lrn_ray.attributes.extractor import AttributeExtractor

    extract = AttributeExtractor(config, compute)
    return lambda table: examples_table(extract(records_from(table)))
