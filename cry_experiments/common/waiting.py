"""Waiting for a lock or a database that is held or restarting, with a message if it takes long."""

import inspect
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from filelock import BaseFileLock, Timeout
from sqlalchemy.exc import OperationalError

from cry_experiments.common.progress import say
from feature_store.errors import InputError

_SECONDS_BEFORE_MESSAGE = 5
_MAX_RESTART_MINUTES = 5
_LOST_CONNECTION = ("08", "57P")
"""How PostgreSQL's error codes begin. A connection that was never made has no code."""

_retrying = ContextVar("retrying", default=True)
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Class = TypeVar("_Class", bound=type)


def wait_for_lock(try_to_take: Callable[[], bool], what: str) -> None:
    """Call `try_to_take` until it succeeds. If that takes long, the user is told `what` is held."""
    due = time.monotonic() + _SECONDS_BEFORE_MESSAGE
    while not try_to_take():
        if time.monotonic() > due:
            say(_describe_wait(what))
            due = float("inf")
        time.sleep(0.02)


@contextmanager
def hold_file_lock(lock: BaseFileLock, what: str) -> Iterator[None]:
    """Hold a file lock for a block, after waiting for it as long as it takes."""

    def try_to_take() -> bool:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return False
        return True

    wait_for_lock(try_to_take, what)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def without_retries() -> Iterator[None]:
    """Let the calls in a block fail at once, although they are wrapped by `with_retries`."""
    token = _retrying.set(False)
    try:
        yield
    finally:
        _retrying.reset(token)


def with_retries(call: Callable[_Parameters, _Result], what: str) -> Callable[_Parameters, _Result]:
    """Wrap `call`, to repeat it for as long as SQLite is locked, or for some minutes while PostgreSQL is away."""

    @wraps(call)
    def repeat(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if not _retrying.get():
            return call(*args, **kwargs)
        failed_at = None
        while True:
            try:
                with without_retries():  # an inner call may be part of a transaction, which must start again whole
                    return call(*args, **kwargs)
            except Exception as error:
                locked = _is_locked(error)
                if not locked and not _is_disconnected(error):
                    raise
            if failed_at is None:
                failed_at = time.monotonic()
                say(
                    _describe_wait(what)
                    if locked
                    else f"Lost {what}. Waiting up to {_MAX_RESTART_MINUTES} minutes for it."
                )
            if not locked and time.monotonic() - failed_at > 60 * _MAX_RESTART_MINUTES:
                raise InputError(f"Can't reach {what}. Start it, and the same command goes on from what is finished.")
            time.sleep(0.5)

    return repeat


def with_retried_methods(what: str) -> Callable[[_Class], _Class]:
    """Decorate a class, so that `with_retries` wraps each method that it inherits."""

    def decorate(subclass: _Class) -> _Class:
        for name, method in inspect.getmembers_static(subclass, inspect.isfunction):
            if name == "__init__" or not name.startswith("__"):
                setattr(subclass, name, with_retries(method, what))
        return subclass

    return decorate


def _describe_wait(what: str) -> str:
    return f"Waiting for another process, which holds {what}. If it is paused, let it go on or end it."


def _list_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _is_locked(error: Exception) -> bool:
    return any(getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY for cause in _list_causes(error))


def _is_disconnected(error: Exception) -> bool:
    for cause in _list_causes(error):
        if isinstance(cause, OperationalError):
            code = getattr(cause.orig, "sqlstate", "")
            return cause.connection_invalidated or code is None or code.startswith(_LOST_CONNECTION)
    return getattr(error, "error_code", None) == "TEMPORARILY_UNAVAILABLE"  # a tracking server has lost its own
