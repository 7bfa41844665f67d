"""Attributes into Parquet."""

from collections.abc import Mapping
from functools import partial

from lrn_ray.config import AttributeConfig, ComputeConfig, Config
from lrn_ray.files import digest
from lrn_ray.formats import Source
from lrn_ray.hub import local_files
from lrn_ray.records import as_record
from lrn_ray.shards import examples_table, rows_from
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.deriving import Derivation, derive
from lrn_ray.storage import Location
from lrn_ray.work import Transform

# Parquet readers skip names that start with an underscore.
MANIFEST = "_attributes.json"


def preprocess(cluster: Cluster, jobs: Mapping[Location, Source], config: Config) -> None:
    """The attribute settings must be pinned."""
    models = local_files(config.attributes)
    settings = {"attributes": config.attributes, "models_sha256": {key: digest(path) for key, path in models.items()}}
    load = partial(_load_extractor, config.attributes)
    derive(cluster, jobs, config, Derivation("Attributes", MANIFEST, settings, load, models.values()))


def _load_extractor(config: AttributeConfig, compute: ComputeConfig) -> Transform:
    from lrn_ray.attributes.extractor import AttributeExtractor

    extract = AttributeExtractor(config, compute)
    return lambda table: examples_table(extract([as_record(row) for row in rows_from(table)]))
