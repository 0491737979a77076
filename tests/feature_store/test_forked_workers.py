"""Each test runs in a process of its own, because a process can't be undedicated."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PRELUDE = """
import os, sys, threading
from feature_store.runtime import dedicate
from feature_store.runtime.workers import Workers

def is_forked():
    with Workers(2).start() as executor:
        return executor.submit(lambda: "this" in sys.modules).result(60)

import this
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_workers_are_forked_only_from_a_dedicated_process_with_one_thread():
    run("""
assert not Workers(2).forked
dedicate()
assert is_forked() and is_forked()
threading.Thread(target=threading.Event().wait, daemon=True).start()
assert not is_forked()
""")


def test_loky_replaces_a_grown_worker_unless_we_forked_it():
    """This fails if loky no longer reads the private limit that `_disable_loky_restarts` sets."""
    run("""
import multiprocessing
from joblib.externals.loky import ProcessPoolExecutor, process_executor
process_executor._MEMORY_LEAK_CHECK_DELAY = -1
process_executor._MAX_MEMORY_LEAK_SIZE = -sys.maxsize  # so that every worker counts as grown

def count_workers(executor):
    with executor:
        return len({executor.submit(os.getpid).result(60) for _ in range(7)})

dedicate()
assert Workers(2).forked
assert count_workers(Workers(2).start()) <= 2
assert count_workers(ProcessPoolExecutor(2, context=multiprocessing.get_context("fork"))) > 2
""")


@pytest.mark.slow
def test_a_forked_worker_computes_on_one_thread_after_its_parent_has_used_several():
    run("""
import torch
dedicate()
torch.set_num_threads(2)
def work():
    weights = torch.ones(900, 900, requires_grad=True)
    (weights @ weights).exp().sum().backward()
    return torch.get_num_threads()
assert work() == 2 and Workers(2).forked
with Workers(2).start() as executor:
    assert executor.submit(work).result(60) == 1
""")


@pytest.mark.slow
def test_lightning_comes_without_what_torchmetrics_drags_in_and_torchmetrics_still_works():
    run("""
from cry_experiments.models import load_model
dedicate()
load_model("mlp", {}).load_libraries()
assert "pytorch_lightning" in sys.modules and not {"transformers", "scipy.signal"} & set(sys.modules)
import torch
from torchmetrics import Accuracy
assert Accuracy("binary")(torch.tensor([0, 1]), torch.tensor([1, 1])) == 0.5
""")
