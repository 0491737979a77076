"""The one place where work is spread over processes."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from feature_store.errors import InputError

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def worker_count(jobs: int | None) -> int:
    if jobs is None or jobs == -1:
        return cpu_count()
    if jobs < 1:
        raise InputError(f"--jobs is {jobs}. Give 1 or more, or leave it out to use all cores.")
    return jobs


@contextmanager
def workers(count: int) -> Iterator[Executor]:
    """An executor with `count` single-threaded processes. For one, work runs in this process as it is submitted."""
    if count <= 1:
        yield _InlineExecutor()
        return
    executor = ProcessPoolExecutor(count, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD)
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


class _InlineExecutor(Executor):
    def submit(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> Future:  # type: ignore[type-arg]
        future: Future[object] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def _follow_parent(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and exits if the parent is killed."""

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        os._exit(1)

    launcher = os.getppid() if os.name == "nt" else parent  # a Windows virtualenv puts a launcher in between
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
