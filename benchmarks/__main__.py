"""python -m benchmarks CORPUS [NAME ...]: ours and the stock library in turn, with the same threads."""

import os
import sys
import tempfile
from contextlib import chdir
from importlib import import_module

from benchmarks.large_table import large_corpus
from benchmarks.measuring import HEADER, row
from cry_experiments.data.sources import locate
from feature_store.runtime.workers import Workers

BENCHMARKS = (
    *("commands", "loading", "extraction", "mlp", "tabnet"),
    *("near_copies", "long_recordings", "growth", "linear_svc"),
)


def main(corpus: str, *names: str) -> None:
    data = locate(corpus).data
    if names != ("commands",):
        rows, width = large_corpus(data, Workers.of(None)).features.shape
        print(f"The large table has {rows:,} rows of {width:,} features.")
    print(HEADER)
    modules = [import_module(f"benchmarks.{name}") for name in names or BENCHMARKS]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        for module in modules:
            for result in module.run(data):
                print(row(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
