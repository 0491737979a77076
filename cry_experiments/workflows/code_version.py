"""Which version of the code is running."""

from functools import cache
from pathlib import Path

from feature_store.runtime.files import fingerprint


@cache
def code_fingerprint() -> str:
    """Of this project's source, wherever it is installed."""
    root = Path(__file__).parents[2]
    sources = sorted(path for name in ("cry_experiments", "feature_store") for path in (root / name).rglob("*.py"))
    return fingerprint([path.read_text(encoding="utf-8") for path in sources])
