"""`cry segment` on ten minutes and on two hours of generated ward sounds, on one core."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

from benchmarks.measuring import Cost, Result
from feature_store.audio import SAMPLE_RATE
from tests.sounds import ward


def run(data: str) -> Iterator[Result]:
    five_minutes, _ = ward(np.random.default_rng(0), 300)
    for minutes in (10, 120):
        with tempfile.TemporaryDirectory() as scratch:
            with soundfile.SoundFile(Path(scratch, "ward.wav"), "w", SAMPLE_RATE, 1) as file:
                for _ in range(minutes // 5):
                    file.write(five_minutes)
            cost = whole_process([sys.executable, "-m", "cry_experiments", "segment", "ward.wav", "--jobs=1"], scratch)
        yield Result(
            f"Cutting and drawing {minutes} minutes", cost, None, f"{60 * minutes / cost.seconds:.0f}× real time"
        )


def whole_process(command: list[str], folder: str, threads: int = 1) -> Cost:
    """Its memory is its own peak, imports included."""
    started, peak = time.perf_counter(), 0
    environment = os.environ | {"CRY_HOME": folder, "OMP_NUM_THREADS": str(threads)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=sys.stderr) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - started, peak / 1e6)
