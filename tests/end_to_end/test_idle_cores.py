"""Work that a command hands to copies of its process. Each test has a process of its own."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PRELUDE = """
import os, sys, time
from feature_store.runtime.process import dedicate
from feature_store.runtime.workers import Workers
dedicate()
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_a_copy_works_meanwhile_and_this_process_takes_over_if_it_fails():
    run("""
import multiprocessing
parent = os.getpid()
for workers in (Workers(1), Workers(2)):
    with workers.meanwhile(os.getpid) as result:
        assert (result() == parent) == workers.inline
for failure in (lambda: 1 / 0, lambda: os._exit(1)):
    with Workers(2).meanwhile(lambda: os.getpid() == parent or failure()) as result:
        assert result() is True
with Workers(2).meanwhile(lambda: time.sleep(600)):
    pass
assert not multiprocessing.active_children()
""")


@pytest.mark.slow
def test_workers_are_still_forked_during_a_run_in_a_local_store_and_after_a_download():
    run("""
from cry_experiments.tracking.history import past_run
from cry_experiments.tracking.runs import new_run
with new_run("forking", "test", "forking").ending() as run:
    run.log_files({"note.txt": "text"})
    assert past_run(run.id).artifact("note.txt") == b"text"
    assert Workers(2).forked
""")


@pytest.mark.slow
def test_registering_needs_no_matplotlib():
    run("""
import cry_experiments.workflows.register
assert "matplotlib" not in sys.modules
""")
