"""Which version of the code is running."""

from functools import cache
from pathlib import Path

from feature_store.runtime.files import fingerprint

ROOT, PACKAGES = Path(__file__).parents[1], ("cry_experiments", "feature_store")


@cache
def code_fingerprint() -> str:
    """Of this project's source, wherever it is installed."""
    sources = sorted(path for name in PACKAGES for path in (ROOT / name).rglob("*.py"))
    return fingerprint([path.read_text(encoding="utf-8") for path in sources])
