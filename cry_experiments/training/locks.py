"""Locks that go when their process does, by which a study's workers take turns and tell who is alive."""

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout
from sqlalchemy import URL, NullPool, create_engine, text

from feature_store.files import fingerprint


class Locks(Protocol):
    host: str

    def holding(self, name: str) -> AbstractContextManager[object]:
        """Waits for it."""

    def sees(self, host: str) -> bool:
        """Whether the locks that are taken there can be seen from here."""

    def is_free(self, name: str) -> bool: ...


def locks_for(url: URL, folder: Path) -> Locks:
    if url.get_backend_name() == "postgresql":
        return _AdvisoryLocks(url)
    if url.get_backend_name() == "sqlite":  # a file is one machine's, even if that machine's name has changed since
        return _FileLocks(Path(url.database or "").absolute().parent, "local")
    return _FileLocks(folder, socket.gethostname())


class _FileLocks:
    def __init__(self, folder: Path, host: str) -> None:
        self._folder, self.host = folder, host

    def holding(self, name: str) -> FileLock:
        return FileLock(self._folder / "optuna.db.locks" / fingerprint(name))

    def sees(self, host: str) -> bool:
        return host == self.host

    def is_free(self, name: str) -> bool:
        try:
            with self.holding(name).acquire(timeout=0):
                return True
        except Timeout:
            return False


class _AdvisoryLocks:
    """PostgreSQL's own, which all machines see. Each lasts as long as its connection."""

    def __init__(self, url: URL) -> None:
        self.host = socket.gethostname()
        self._engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        with self._engine.connect() as connection:
            # The server then notices within two minutes that a machine has lost its power or its network.
            connection.execute(text("SET tcp_keepalives_idle = 30"))
            connection.execute(text("SET tcp_keepalives_interval = 10"))
            connection.execute(text("SELECT pg_advisory_lock(hashtextextended(:name, 0))"), {"name": name})
            yield

    def sees(self, host: str) -> bool:
        return True

    def is_free(self, name: str) -> bool:
        with self._engine.connect() as connection:
            return bool(
                connection.scalar(text("SELECT pg_try_advisory_xact_lock(hashtextextended(:name, 0))"), {"name": name})
            )
