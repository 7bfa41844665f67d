"""Folders of Parquet shards that are derived from an input, with a manifest that says when they are stale."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from lrn_ray.config import Config, Section
from lrn_ray.errors import InputError
from lrn_ray.files import digest, fingerprint, read_versioned, refuse_foreign, write_json
from lrn_ray.formats import Source
from lrn_ray.shards import shards_in
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.mapping import Load, map_shards
from lrn_ray.storage import Location, move
from lrn_ray.work import Work

# Format 2 added the columns `extra` and `offset`, and the manifest's last two keys.
FORMAT_VERSION = 2
REJECTS = "_rejects.jsonl"


@dataclass(frozen=True)
class Derivation:
    """How a source becomes a folder of Parquet shards, and all else that decides their content."""

    description: str
    manifest_name: str
    settings: dict[str, Any]
    load: Load
    models: Iterable[Location] = ()


def derive(cluster: Cluster, jobs: Mapping[Location, Source], config: Config, how: Derivation) -> None:
    """Bring each folder up to date with its source. It changes only when it is whole."""
    pending: dict[Location, tuple[Work, dict[str, Any]]] = {}
    for out, source in jobs.items():
        manifest = {
            "format_version": FORMAT_VERSION,
            "source_sha256": digest(source.path),
            **{key: _plain(setting) for key, setting in how.settings.items()},
            # The label set decides which rows are skipped.
            "skipping": fingerprint(sorted(source.allowed or ())) if config.data.skip_invalid else None,
        }
        work = Work.beside(out, manifest)
        # Whole results beside a folder without a manifest: a move within an object store was cut short.
        if not (work.results / how.manifest_name).is_file():
            if _is_current(out, manifest, how):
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


def _is_current(out: Location, manifest: dict[str, Any], how: Derivation) -> bool:
    if not (out / how.manifest_name).is_file():
        return False
    stored = read_versioned(out / how.manifest_name, FORMAT_VERSION)
    return all(manifest[key] == _like(how.settings.get(key), stored[key]) for key in stored.keys() - {"format_version"})


def _like(setting: Any, stored: Any) -> Any:
    """A stored section goes through its class, so that a setting added since counts as its default."""
    return _plain(setting.model_validate(stored)) if isinstance(setting, Section) else stored


def _plain(setting: Any) -> Any:
    return setting.model_dump(mode="json") if isinstance(setting, Section) else setting


def _refuse_others(out: Location, manifest_name: str) -> None:
    refuse_foreign(out, manifest_name)
    ours = {manifest_name, REJECTS, *(shard.name for shard in shards_in(out))}
    if others := {path.name for path in out.glob("[!.]*")} - ours:
        raise InputError(f"replacing the shards in {out} would delete {min(others)}; move it")
