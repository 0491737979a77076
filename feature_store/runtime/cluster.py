"""A Dask cluster as an executor. Dask does the scheduling, and gives a dead worker's tasks to the others."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from feature_store.errors import InputError, require_extra

_CONNECT_TIMEOUT_SECONDS = 5
_FIRST_WORKER_TIMEOUT_SECONDS = 60
# Threads of one worker would share torch's random numbers, and results would depend on their timing.
_ONE_TASK_AT_A_TIME = threading.Lock()


class ClusterExecutor(Executor):
    """Runs the submitted functions on the workers of the Dask cluster at an address."""

    def __init__(self, address: str) -> None:
        self._client = _connect(address)
        self._executor = self._client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._executor.submit(_Task(function, args, kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait=False)
        self._client.close()


def cluster_size(address: str) -> int:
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
