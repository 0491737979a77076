"""Metric and parameter names that MLflow accepts, whatever a class is called."""

import re

from feature_store.runtime.files import fingerprint

_REFUSED = re.compile(r"[^\w.\- ]|^\.+$")
_LONGEST = 200


def safe_key(key: str) -> str:
    """`measure/class`. A name that had to change gets a digest, so that two classes never share a key."""
    measure, slash, name = key.partition("/")
    safe = _REFUSED.sub("_", name)[:_LONGEST]
    return measure + slash + (safe if safe == name else f"{safe}-{fingerprint(name)[:4]}")
