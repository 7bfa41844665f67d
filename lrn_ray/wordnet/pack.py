"""Makes `nouns.parquet`, with a row a synset, from WordNet's `dict` folder: `python -m lrn_ray.wordnet.pack DICT`."""

import sys
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from lrn_ray.wordnet import NOUNS


def _entries(path: Path) -> dict[str, list[str]]:
    """The fields of each line, without its gloss, by the first. The licence's lines start with a space."""
    lines = (line.partition("|")[0].split() for line in path.read_text().splitlines() if line[0] != " ")
    return {first: rest for first, *rest in lines}


def pack(folder: Path) -> pa.Table:
    """The fields are those of the manual page wndb(5WN)."""
    senses = {word: fields[-int(fields[1]) :] for word, fields in _entries(folder / "index.noun").items()}
    synsets = _entries(folder / "data.noun")
    numbers = {offset: number for number, offset in enumerate(synsets)}
    rows = []
    for offset, (_, _, count, *fields) in synsets.items():
        words = sorted({word.lower() for word in fields[: 2 * int(count, 16) : 2]})
        pointers = fields[2 * int(count, 16) + 1 :]
        targets = zip(pointers[::4], pointers[1::4], strict=True)
        rows.append(
            {
                "words": [word.replace("_", " ") for word in words],
                "ranks": [senses[word].index(offset) + 1 for word in words],
                "parents": sorted({numbers[target] for symbol, target in targets if symbol in ("@", "@i")}),
            }
        )
    return pa.Table.from_pylist(rows)


if __name__ == "__main__":
    parquet.write_table(pack(Path(sys.argv[1])), NOUNS, compression="zstd", compression_level=19, use_dictionary=False)
