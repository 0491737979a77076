"""Classify why a newborn cries, with scores that hold on unseen infants.

Each command is a function here. They are imported on first use, which keeps `cry --help` quick.
"""

from importlib import import_module
from typing import Any

_WORKFLOWS = {
    "audit": "audit",
    "baselines": "baselines",
    "compare": "compare",
    "evaluate": "evaluate",
    "extract": "extract",
    "pairwise": "pairwise",
    "predict": "predict",
    "register": "register",
    "reproduce": "reproduce",
    "segment": "segment",
    "select": "select",
    "store_compact": "store",
    "store_export": "store",
    "store_list": "store",
    "store_verify": "store",
    "sweep": "sweep",
    "train": "train",
    "ui": "ui",
}


def __getattr__(name: str) -> Any:
    if name not in _WORKFLOWS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.workflows.{_WORKFLOWS[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_WORKFLOWS)
