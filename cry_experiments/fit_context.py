"""The circumstances of one fit, and how it reports its progress."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

TRAINING = ""


class ProgressEvent(NamedTuple):
    number: int
    """From 1 to `of`. A model without epochs reports 1 of 1."""
    of: int
    metrics: Mapping[str, float]
    """With none, it only tells of progress."""
    stage: str = TRAINING
    """Work other than the model's own epochs, such as a selector's generations."""
    done: float | None = None
    """The share of the training that is done, where epochs differ in cost."""


Observer = Callable[[ProgressEvent], None]


def ignore(*_: object) -> None:
    """An observer that does nothing."""


@dataclass(frozen=True)
class FitContext:
    seed: int = 0
    device: str = "cpu"
    observer: Observer = ignore
    checkpoints: Path | None = None
    """A folder in which to keep what an interrupted fit can go on from."""
    pruner: Observer = ignore
    """Hears of each epoch in the process that trains, so that it can end the fit by raising."""
