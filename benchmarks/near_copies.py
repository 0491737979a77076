"""How the search for near-copies grows, on the large table's pieces. They overlap, so most have copies."""

from collections.abc import Iterator

from benchmarks.large_table import large_corpus
from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.common.paths import open_feature_store
from feature_store.fingerprints import Peaks
from feature_store.fingerprints.duplicates import group_duplicates
from feature_store.runtime.workers import Workers


def search(peaks: list) -> Cost:
    with measured() as cost:
        group_duplicates(peaks)
    return cost


def run(data: str) -> Iterator[Result]:
    paths = list(large_corpus(data).clips["path"])
    peaks = list(open_feature_store(Workers.of(None)).features(paths, Peaks(), in_memory=True).values)
    for clips in (len(peaks) // 10, len(peaks)):
        yield Result(f"Near-copies among {clips:,} clips", apart(search, peaks[:clips]), None)
