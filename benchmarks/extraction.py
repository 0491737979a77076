"""The whole `cry extract` command, cold and again, against a plain loop over openSMILE's `process_signal`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import opensmile

from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.data.readers import read_corpus
from cry_experiments.data.sources import locate
from feature_store.audio import SAMPLE_RATE, decode


def plain_loop(data: str) -> Cost:
    with measured() as cost:
        smile = opensmile.Smile(opensmile.FeatureSet.IS13)
        for path in read_corpus(locate(data).path).clips["path"]:
            smile.process_signal(decode(path), SAMPLE_RATE)
    return cost


def command(data: str, home: str) -> Cost:
    arguments = [sys.executable, "-m", "cry_experiments", "extract", "--data", locate(data).path, "--jobs", "2"]
    with measured() as cost:
        subprocess.run(arguments, env=os.environ | {"CRY_HOME": home}, check=True, capture_output=True)
    return cost


def run(data: str) -> Iterator[Result]:
    loop = apart(plain_loop, data)
    with tempfile.TemporaryDirectory() as home:
        yield Result("Extraction, cold, 2 cores", command(data, home), loop)
        yield Result("Extraction, again", command(data, home), loop)
