"""`lrn distill`: Ray Data writes a teacher's scores for a corpus, and Ray Train fits a small student to them."""

import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from lrn_ray.config import ComputeConfig, Config
from lrn_ray.errors import InputError
from lrn_ray.files import digest, fingerprint
from lrn_ray.formats import Source
from lrn_ray.hub import finder_files, local_files, pin_attributes
from lrn_ray.labels import LabelSet
from lrn_ray.model.description import Description, find_model, portable_name
from lrn_ray.plan import pin
from lrn_ray.run_folder import RunFolder, describe_inputs
from lrn_ray.shards import count_rows, read_table, shards_in, stream_examples, write_table
from lrn_ray.stages.cluster import Cluster
from lrn_ray.stages.deriving import Derivation, derive
from lrn_ray.stages.run import fit
from lrn_ray.storage import Location, locate, remove
from lrn_ray.terminal import console
from lrn_ray.work import Transform

_MANIFEST = "_scores.json"
_MOST_HELD_OUT = 0.1


def distill(teacher: str, corpus: Sequence[Source], config: Config, out: Location, address: str | None) -> None:
    if config.attributes.templates or config.attributes.entity or config.model.decoder.enabled:
        raise InputError("a student learns from scores alone: it takes no attributes and no decoder")
    if config.model.associations or config.ensemble:
        raise InputError("a student learns from scores alone: it takes no associations and no ensemble")
    teacher = portable_name(teacher)
    description = Description.load(find_model(teacher))
    config, models = pin(config)
    sources = {digest(source.path): source for source in corpus}
    settings = config.model_dump(mode="json", include={"mentions": True, "distill": {"per_kind"}})
    settings["teacher_sha256"] = digest(find_model(teacher))
    if finder := finder_files(config.mentions):
        settings["finder_sha256"] = digest(finder["mentions"])
    inputs = {"teacher": fingerprint([settings, config.distill.held_out]), "corpus": fingerprint(sorted(sources))}
    splits = out.resolve() / "splits"
    run = RunFolder(out, splits)
    manifest = describe_inputs(config, None, inputs, {key: digest(path) for key, path in models.items()})
    with run.claim(manifest), Cluster(address, run.log) as cluster:
        if not run.has_model:
            local_models = models | finder | local_files(pin_attributes(description.attributes))
            cluster.require_visible([run.root], [locate(teacher), *local_models.values()])
            # Each file has its own folder, so that one added later is all that the teacher reads then.
            jobs = {run.root / "scores" / name[:16]: sources[name] for name in sorted(sources)}
            load = partial(_load_teacher, teacher, config)
            derive(cluster, jobs, config, Derivation("Teaching", _MANIFEST, settings, load))
            remove(splits)
            _split([shard for folder in jobs for shard in shards_in(folder)], run, config.distill.held_out)
            fit(cluster, run, config, _expected_counts(run, description.labels.names))
        remove(splits)


def _load_teacher(teacher: str, config: Config, compute: ComputeConfig) -> Transform:
    from lrn_ray.teaching import Teacher

    return Teacher(teacher, config, compute)


def _split(shards: list[Location], run: RunFolder, held_out: int) -> None:
    """About `held_out` mentions become dev, by their sentences, so that none of those is trained on."""
    total = count_rows(shards)
    share = min(_MOST_HELD_OUT, held_out / max(1, total))
    for number, table in enumerate(map(read_table, shards)):
        is_dev = np.array([zlib.crc32(text.encode()) < share * 2**32 for text in table["text"].to_pylist()], bool)
        for split, rows in (("train", ~is_dev), ("dev", is_dev)):
            if rows.any():
                write_table(run.attributes(split) / f"part-{number:08}.parquet", table.filter(rows))
    if not run.shards("train") or not run.shards("dev"):
        raise InputError(f"the corpus gives {total} mentions, too few to train on some and hold out others")
    console.print(f"The teacher scored {total:,} mentions")


def _expected_counts(run: RunFolder, names: Sequence[str]) -> LabelSet:
    counts: Counter[str] = Counter()
    for example in stream_examples(run.shards("train")):
        counts.update(example.targets)
    return LabelSet(tuple(names), tuple(round(counts[name]) for name in names))
