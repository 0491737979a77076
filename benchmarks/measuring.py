"""Times a function in a process of its own, on one thread, and watches the memory of that process and its workers."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Thread
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from feature_store.runtime.workers import Workers

HEADER = "| Work | Ours | Stock | Speed-up | Note |\n|---|---|---|---|---|"


@dataclass
class Cost:
    seconds: float = 0
    megabytes: float = 0
    """The peak, above what was in use at the start."""
    detail: Any = None

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" + (f", {self.megabytes:,.0f} MB" if self.megabytes else "")


def apart(function: Callable[..., Cost], *arguments: object, seconds: float | None = None) -> Cost:
    """Raises TimeoutError after `seconds`."""
    with Workers(2).start() as processes:
        return processes.submit(function, *arguments).result(seconds)


@contextmanager
def measured() -> Iterator[Cost]:
    gc.collect()
    cost, done, before = Cost(), Event(), _megabytes()

    def watch() -> None:
        while not done.wait(0.05):
            cost.megabytes = max(cost.megabytes, _megabytes() - before)

    watcher = Thread(target=watch, daemon=True)
    with threadpool_limits(1):
        watcher.start()
        started = time.perf_counter()
        yield cost
        cost.seconds = time.perf_counter() - started
    done.set()
    watcher.join()


def _megabytes() -> float:
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e6


@dataclass(frozen=True)
class Result:
    work: str
    ours: Cost
    stock: Cost | None
    note: str = ""


def row(result: Result) -> str:
    ours, stock = result.ours, result.stock
    speed_up = f"{stock.seconds / ours.seconds:.2f}×" if stock else ""
    return f"| {result.work} | {ours} | {stock or ''} | {speed_up} | {result.note} |"
