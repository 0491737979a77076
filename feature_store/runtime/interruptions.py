"""Lets a caller stop work in the middle of a long recording, as a time limit must."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)


@contextmanager
def interrupted_by(check: Callable[[], None]) -> Iterator[None]:
    """Have a function called every moment or so during a block. It stops the work by raising."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def allow_interruption() -> None:
    """Call the function of `interrupted_by`, if there is one. Long loops call this."""
    check = _check.get()
    if check:
        check()
