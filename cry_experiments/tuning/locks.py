"""Named locks that are released when their process dies. By them a study's workers take turns and tell who is alive."""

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

# What messages about waiting call these two.
DATABASE = "the studies' database"
_STUDY = "the study"

_SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_TO_RETAKE = 3
_SECONDS_UNTIL_ABANDONED = 10
_TAKE = text("SELECT pg_try_advisory_lock(hashtextextended(:name, 0))")
_RELEASE = text("SELECT pg_advisory_unlock(hashtextextended(:name, 0))")
_PROBE = text("SELECT pg_try_advisory_xact_lock(hashtextextended(:name, 0))")


class Locks(Protocol):
    """The locks of one database of studies. `host` names the machine on which they are taken."""

    host: str

    def holding(self, name: str) -> AbstractContextManager[object]:
        """Wait for a lock, and hold it during the block."""

    def sees(self, host: str) -> bool:
        """Return whether the locks that are taken on a host can be seen from here."""

    def is_free(self, name: str) -> bool:
        """Return whether nobody holds a lock at this moment."""

    def is_abandoned(self, name: str) -> bool:
        """Return whether a lock is free, and its last holder isn't about to take it again."""


def open_locks(url: URL, folder: Path) -> AbstractContextManager[Locks]:
    """Return the locks that suit a database. `folder` is for lock files, unless they can lie beside the database."""
    if url.get_backend_name() == "postgresql":
        return closing(_AdvisoryLocks(url))
    if url.get_backend_name() == "sqlite":  # a file is one machine's, even if that machine's name has changed since
        return nullcontext(_FileLocks(Path(url.database or "").absolute().parent, "local"))
    return nullcontext(_FileLocks(folder, socket.gethostname()))


class _FileLocks:
    """Lock files, which only this machine sees."""

    def __init__(self, folder: Path, host: str) -> None:
        self.host = host
        self._folder = folder

    def holding(self, name: str) -> AbstractContextManager[None]:
        return hold_file_lock(self._lock(name), _STUDY)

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

    def _lock(self, name: str) -> FileLock:
        return FileLock(self._folder / "optuna.db.locks" / short_digest(name))


class _AdvisoryLocks:
    """PostgreSQL's own locks, which all machines see.

    They are released when their connection breaks, so a thread watches the connection and takes them again.
    """

    def __init__(self, url: URL) -> None:
        self.host = socket.gethostname()
        self._engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        self._held: set[str] = set()
        self._lost: set[str] = set()  # those of `_held` that went with a connection, and are still to be taken again
        self._free_since: dict[str, float] = {}
        self._take_none_until = 0.0
        self._mutex = threading.RLock()
        self._closed = threading.Event()
        self._connection = self._connect()
        threading.Thread(target=self._watch_connection, daemon=True).start()

    def close(self) -> None:
        with self._mutex:
            self._closed.set()
            self._connection.close()

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        wait_for_lock(with_retries(lambda: self._try_to_take(name), DATABASE), _STUDY)
        try:
            yield
        finally:
            with self._mutex, suppress(DBAPIError):  # then it went with the connection
                self._held.discard(name)
                self._lost.discard(name)
                self._live_connection().scalar(_RELEASE, {"name": name})

    def sees(self, host: str) -> bool:
        return True

    def is_free(self, name: str) -> bool:
        return with_retries(self._probe, DATABASE)(name)

    def is_abandoned(self, name: str) -> bool:
        now = time.monotonic()
        return self.is_free(name) and now - self._free_since.get(name, now) > _SECONDS_UNTIL_ABANDONED

    def _try_to_take(self, name: str) -> bool:
        with self._mutex:
            connection = self._live_connection()
            if time.monotonic() < self._take_none_until or not connection.scalar(_TAKE, {"name": name}):
                return False
            self._held.add(name)
            return True

    def _probe(self, name: str) -> bool:
        """Return whether a lock is free, and note since when."""
        with self._mutex:
            if name not in self._held and self._live_connection().scalar(_PROBE, {"name": name}):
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

    def _live_connection(self) -> Connection:
        """Return the connection. If it has broken, make a new one and take the lost locks again."""
        if self._connection.invalidated:
            self._connection = self._connect()
            self._lost = set(self._held)
            # The other workers may have lost their locks too, and get time to take them again.
            self._free_since = {}
            self._take_none_until = time.monotonic() + _SECONDS_TO_RETAKE
        self._lost = {name for name in self._lost if not self._connection.scalar(_TAKE, {"name": name})}
        return self._connection

    def _watch_connection(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_CHECKS):
            with self._mutex, suppress(DBAPIError):
                if not self._closed.is_set():
                    self._live_connection().execute(text("SELECT 1"))
