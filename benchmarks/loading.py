"""The large table from the feature store, against one tuned Parquet file of the same rows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.large_table import large_corpus
from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.common.paths import open_feature_store
from feature_store.extractors import load_extractor


def from_store(digests: list[str]) -> Cost:
    with measured() as cost:
        open_feature_store().read(digests, load_extractor("compare13"))
    return cost


def from_audio_files(paths: list[Path]) -> Cost:
    with measured() as cost:
        open_feature_store().features(paths, load_extractor("compare13"))
    return cost


def from_one_file(path: Path) -> Cost:
    with measured() as cost:
        column = pq.ParquetFile(path).read(use_threads=False)["features"].combine_chunks()
        column.flatten().to_numpy().reshape(len(column), -1)
    return cost


def run(data: str) -> Iterator[Result]:
    def quickest(*call: object) -> Cost:
        return min((apart(*call) for _ in range(3)), key=lambda cost: cost.seconds)

    corpus = large_corpus(data)
    column = pa.FixedSizeListArray.from_arrays(corpus.features.ravel(), corpus.features.shape[1])
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "one.parquet")
        pq.write_table(
            pa.table({"features": column}), path, compression="none", use_dictionary=False, write_statistics=False
        )
        one_file = quickest(from_one_file, path)
    yield Result("Loading the table", quickest(from_store, list(corpus.clips["file_sha256"])), one_file)
    yield Result("The same, and hashing its audio", quickest(from_audio_files, list(corpus.clips["path"])), one_file)
