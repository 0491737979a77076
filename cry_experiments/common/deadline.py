"""A limit on the time of a block of work. Long loops ask whether it has been reached."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

_SECONDS_TO_JUDGE_A_PACE = 4
_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(BaseException):
    """Like Ctrl-C, it is no fault of the work that it stops, and what that work has stored is kept."""


def seconds_left() -> float:
    return _deadline.get() - time.monotonic()


@contextmanager
def _until(deadline: float) -> Iterator[None]:
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """A limit around this one still holds."""
    return _until(min(_deadline.get(), time.monotonic() + seconds))


def without_time_limit() -> AbstractContextManager[None]:
    return _until(math.inf)


def time_share(share: float) -> AbstractContextManager[None]:
    return time_limit(share * seconds_left())


def check_time(still_needed: float = 0) -> None:
    if still_needed > seconds_left():
        raise OutOfTime


def with_pace_check(advance: Callable[[int, int], None]) -> Callable[[int, int], None]:
    """Gives an `advance(done, total)` that stops the work as soon as its pace shows that it can't end in time."""
    first: list[float] = []

    def checking(done: int, total: int) -> None:
        advance(done, total)
        first.extend([] if first else [time.monotonic(), done])  # starting workers is no part of the pace
        seconds = time.monotonic() - first[0]
        if done < total:
            check_time(seconds * (total - done) / (done - first[1]) if seconds > _SECONDS_TO_JUDGE_A_PACE else 0)

    return checking
