"""Locks that go when their process does, by which a study's workers take turns and tell who is alive."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, NullPool, create_engine, text
from sqlalchemy.exc import DBAPIError

from cry_experiments.common.waiting import hold_file_lock, wait_for_lock, with_retries
from feature_store.runtime.files import short_digest

DATABASE = "the studies' database"
_SECONDS_BETWEEN_CHECKS, _SECONDS_TO_RETAKE, _SECONDS_UNTIL_ABANDONED = 0.5, 3, 10
_TAKE, _RELEASE, _PROBE = (
    text(f"SELECT {function}(hashtextextended(:name, 0))")
    for function in ("pg_try_advisory_lock", "pg_advisory_unlock", "pg_try_advisory_xact_lock")
)
_WHAT = "the study"


class Locks(Protocol):
    host: str

    def holding(self, name: str) -> AbstractContextManager[object]:
        """Waits for it."""

    def sees(self, host: str) -> bool:
        """Whether the locks that are taken there can be seen from here."""

    def is_free(self, name: str) -> bool:
        """Whether nobody holds it at this moment."""

    def is_abandoned(self, name: str) -> bool:
        """Whether it is free, and its last holder isn't about to take it again."""


def open_locks(url: URL, folder: Path) -> AbstractContextManager[Locks]:
    if url.get_backend_name() == "postgresql":
        return closing(_AdvisoryLocks(url))
    if url.get_backend_name() == "sqlite":  # a file is one machine's, even if that machine's name has changed since
        return nullcontext(_FileLocks(Path(url.database or "").absolute().parent, "local"))
    return nullcontext(_FileLocks(folder, socket.gethostname()))


class _FileLocks:
    def __init__(self, folder: Path, host: str) -> None:
        self._folder, self.host = folder, host

    def _lock(self, name: str) -> FileLock:
        return FileLock(self._folder / "optuna.db.locks" / short_digest(name))

    def holding(self, name: str) -> AbstractContextManager[None]:
        return hold_file_lock(self._lock(name), _WHAT)

    def sees(self, host: str) -> bool:
        return host == self.host

    def is_free(self, name: str) -> bool:
        try:
            with self._lock(name).acquire(timeout=0):
                return True
        except Timeout:
            return False

    def is_abandoned(self, name: str) -> bool:
        return self.is_free(name)


class _AdvisoryLocks:
    """PostgreSQL's own, which all machines see. They go with their connection, so a thread takes them again."""

    def __init__(self, url: URL) -> None:
        self.host = socket.gethostname()
        self._engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        self._held: set[str] = set()
        self._lost: set[str] = set()
        self._free_since: dict[str, float] = {}
        self._yield_until = 0.0
        self._mutex, self._closed = threading.RLock(), threading.Event()
        self._connection = self._connect()
        threading.Thread(target=self._keep, daemon=True).start()

    def close(self) -> None:
        with self._mutex:
            self._closed.set()
            self._connection.close()

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        wait_for_lock(with_retries(lambda: self._take(name), DATABASE), _WHAT)
        try:
            yield
        finally:
            with self._mutex, suppress(DBAPIError):  # then it went with the connection
                self._held.discard(name)
                self._lost.discard(name)
                self._connected().scalar(_RELEASE, {"name": name})

    def sees(self, host: str) -> bool:
        return True

    def is_free(self, name: str) -> bool:
        return with_retries(self._probe, DATABASE)(name)

    def is_abandoned(self, name: str) -> bool:
        now = time.monotonic()
        return self.is_free(name) and now - self._free_since.get(name, now) > _SECONDS_UNTIL_ABANDONED

    def _take(self, name: str) -> bool:
        with self._mutex:
            connection = self._connected()
            if time.monotonic() < self._yield_until or not connection.scalar(_TAKE, {"name": name}):
                return False
            self._held.add(name)
            return True

    def _probe(self, name: str) -> bool:
        with self._mutex:
            if name not in self._held and self._connected().scalar(_PROBE, {"name": name}):
                self._free_since.setdefault(name, time.monotonic())
                return True
            self._free_since.pop(name, None)
            return False

    def _connect(self) -> Connection:
        connection = self._engine.connect()
        # The server then notices within two minutes that a machine has lost its power or its network.
        connection.execute(text("SET tcp_keepalives_idle = 30"))
        connection.execute(text("SET tcp_keepalives_interval = 10"))
        return connection

    def _connected(self) -> Connection:
        if self._connection.invalidated:
            self._connection = self._connect()
            # The other workers may have lost their locks too, and get time to take them again.
            self._lost, self._free_since = set(self._held), {}
            self._yield_until = time.monotonic() + _SECONDS_TO_RETAKE
        self._lost = {name for name in self._lost if not self._connection.scalar(_TAKE, {"name": name})}
        return self._connection

    def _keep(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_CHECKS):
            with self._mutex, suppress(DBAPIError):
                if not self._closed.is_set():
                    self._connected().execute(text("SELECT 1"))
