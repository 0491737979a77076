"""The one place where work is spread over processes and machines."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from feature_store.errors import InputError, require_extra
from feature_store.runtime import can_fork, dedicate

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_Result = TypeVar("_Result")

# For a Dask cluster.
_CONNECT_TIMEOUT_SECONDS = 5
_FIRST_WORKER_TIMEOUT_SECONDS = 60
# Threads of one worker would share torch's random numbers, and results would depend on their timing.
_ONE_TASK_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Workers:
    """How many single-threaded processes to work with: on this machine, or on the Dask cluster at an address."""

    count: int = 1
    cluster: str | None = None
    separate: bool = False
    """Whether even a single worker is a process of its own, which can be stopped inside a library's long call."""

    @classmethod
    def of(cls, jobs: int | None, cluster: str | None = None) -> Self:
        """Return the workers for `--jobs` and `--cluster`. If `jobs` is None or -1, all available ones are used."""
        if jobs is not None and jobs < 1 and jobs != -1:
            raise InputError(f"--jobs is {jobs}. Give 1 or more, or leave it out to use all cores.")
        available = _cluster_size(cluster) if cluster else cpu_count()
        return cls(available if jobs in (None, -1) else jobs, cluster)

    @property
    def inline(self) -> bool:
        """Whether work runs in this process, as it is submitted."""
        return self.count == 1 and not self.cluster and not self.separate

    @property
    def forked(self) -> bool:
        """Whether the workers would be forked from this process, and so have whatever it has imported."""
        return not self.inline and not self.cluster and can_fork()

    def at_most(self, count: int) -> Self:
        """Return the same workers, but no more than `count`, and at least one."""
        return replace(self, count=max(1, min(self.count, count)))

    def start(self) -> Executor:
        """Start the workers, and return an executor to use in a `with` block."""
        if self.cluster:
            return _Cluster(self.cluster)
        return _Inline() if self.inline else _Processes(self.count)

    @contextmanager
    def in_background(self, function: Callable[[], _Result]) -> Iterator[Callable[[], _Result]]:
        """Run a function in a forked worker during the block. Yield a getter for its result, to be called once.

        If no worker can be forked, or the worker fails, the getter runs the function in this process.
        """
        if not self.forked:
            yield function
            return

        def work(parent_pid: int) -> None:
            with suppress(Exception):
                _after_fork(parent_pid)
                sender.send(function())

        def get_result() -> _Result:
            with suppress(EOFError, OSError):
                return receiver.recv()
            return function()

        receiver, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=work, args=(os.getpid(),))
        with receiver:
            with sender, _garbage_frozen():
                worker.start()
            try:
                yield get_result
            finally:
                worker.kill()
                worker.join()


class _Inline(Executor):
    """Runs each function in this process, as it is submitted."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class _Processes(Executor):
    """A pool of local workers. A crashed worker fails the work in hand, and later work gets a new pool."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = self._start()

    def _start(self) -> ProcessPoolExecutor:
        if not can_fork():
            return ProcessPoolExecutor(
                self._count, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD
            )
        forking = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(self._count, context=forking, initializer=_after_fork, initargs=(os.getpid(),))
        with _garbage_frozen():
            pool.submit(int)  # forks now, before a progress bar starts its thread
        return pool

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        try:
            return self._pool.submit(function, *args, **kwargs)
        except BrokenExecutor:
            self._pool = self._start()
            return self._pool.submit(function, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(kill_workers=True)


@contextmanager
def _garbage_frozen() -> Iterator[None]:
    """Hide this process's garbage from a fork, which would close our connections or wait for our threads to free it."""
    gc.collect(1)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _after_fork(parent_pid: int) -> None:
    """Make a forked worker like a new process. Its parent's library threads are gone, so it must not ask for them."""
    from threadpoolctl import threadpool_limits  # a served model never forks, and doesn't require it

    _disable_loky_restarts()
    os.environ.update(_ONE_THREAD)
    threadpool_limits(1)
    torch = sys.modules.get("torch")
    if torch:
        torch.set_num_threads(1)
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.SIG_DFL)
    _follow_parent(parent_pid)


def _disable_loky_restarts() -> None:
    """Keep loky from replacing this worker when its memory grows. It would fork the successor beside its threads.

    loky has no public setting for this. This is the only use of its private parts, and a test checks that it works.
    """
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize


def _follow_parent(parent_pid: int) -> None:
    """Leave Ctrl-C to the parent, and exit if the parent is killed."""

    def watch() -> None:
        process = multiprocessing.parent_process()
        if os.name == "nt" and process:
            process.join()  # Windows gives an orphan no new parent, but loky gives it a handle to wait on
        else:
            while os.getppid() == parent_pid:
                time.sleep(0.2)
        os._exit(1)

    dedicate()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class _Cluster(Executor):
    """The Dask cluster at an address. Dask does the scheduling, and gives a dead worker's tasks to the others."""

    def __init__(self, address: str) -> None:
        self._client = _connect(address)
        self._executor = self._client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._executor.submit(_Task(function, args, kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait=False)
        self._client.close()


def _cluster_size(address: str) -> int:
    """Return the number of a cluster's workers, after waiting for there to be one."""
    with _connect(address) as client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise InputError(f"The Dask cluster at {address} has no workers. Start some, and try again.") from error
        return len(client.nthreads())


def run_on_each_worker(address: str, function: Callable[[], Any]) -> dict[str, Any]:
    """Call a function on every worker, and return what it returns or raises, by the worker's address."""
    with _connect(address) as client:
        return client.run(function, on_error="return")


def _connect(address: str) -> Any:
    require_extra("distributed", "lab", "--cluster")
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Give the address that it prints, such as tcp://HOST:8786."
        ) from error


class _Task:
    """A call that hides its arguments from Dask, which would search them for keys and futures."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function = function
        self._args = args
        self._kwargs = kwargs

    def __call__(self) -> Any:
        with _ONE_TASK_AT_A_TIME:
            return self._function(*self._args, **self._kwargs)
