"""A time limit for a block of work, as `cry auto` sets one. Long loops call `check_time`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

_MIN_SECONDS_TO_JUDGE_PACE = 4
_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(BaseException):
    """Stops work that has reached its time limit.

    Like KeyboardInterrupt, it is no `Exception`, so the work isn't marked as failed and keeps what it has stored.
    """


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """Limit the time of a block. An outer limit still holds."""
    return _set_deadline(min(_deadline.get(), time.monotonic() + seconds))


def time_share(share: float) -> AbstractContextManager[None]:
    """Limit a block to a share of the time that is left."""
    return time_limit(share * seconds_left())


def without_time_limit() -> AbstractContextManager[None]:
    """Lift any limit for a block."""
    return _set_deadline(math.inf)


def seconds_left() -> float:
    """Return the time until the limit, which is infinite if there is none."""
    return _deadline.get() - time.monotonic()


def check_time(still_needed: float = 0) -> None:
    """Raise `OutOfTime` unless so many seconds are left."""
    if still_needed > seconds_left():
        raise OutOfTime


def with_pace_check(advance: Callable[[int, int], None]) -> Callable[[int, int], None]:
    """Wrap a progress bar's `advance(done, total)`, to stop the work once its pace shows that it can't end in time."""
    started: float | None = None
    done_at_start = 0

    def advance_and_check(done: int, total: int) -> None:
        nonlocal started, done_at_start
        advance(done, total)
        if started is None:  # measured from the first call, as starting the workers is no part of the pace
            started = time.monotonic()
            done_at_start = done
        if done >= total:
            return

        elapsed = time.monotonic() - started
        if elapsed > _MIN_SECONDS_TO_JUDGE_PACE:
            check_time(still_needed=elapsed * (total - done) / (done - done_at_start))
        else:
            check_time()

    return advance_and_check


@contextmanager
def _set_deadline(deadline: float) -> Iterator[None]:
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)
