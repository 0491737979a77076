"""The circumstances of one fit, and how it reports its progress."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Epoch(NamedTuple):
    number: int
    """From 1 to `of`. A model without epochs reports 1 of 1."""
    of: int
    metrics: Mapping[str, float]


Observer = Callable[[Epoch], None]


def ignore(*_: object) -> None:
    """An observer that does nothing."""


@dataclass(frozen=True)
class Job:
    seed: int = 0
    device: str = "cpu"
    observer: Observer = ignore
