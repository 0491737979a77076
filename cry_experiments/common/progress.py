"""How a long job tells of its progress: through `logging`, which is silent until `show_progress` is called."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_logger = logging.getLogger("cry_experiments")
_console = Console(markup=False, highlight=False, emoji=False, stderr=True)
say, warn = _logger.info, _logger.warning


class _AboveTheBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _console.print(record.getMessage(), soft_wrap=True)


def show_progress(shown: bool = True) -> None:
    """Shows messages and progress bars on standard error, as the command line does."""
    _logger.handlers, _logger.propagate = [_AboveTheBars()] if shown else [], not shown
    _logger.setLevel(logging.INFO if shown else logging.NOTSET)


def make_progress_bars() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=_console,
        speed_estimate_period=3600,
        disable=not _logger.handlers,
    )


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields `advance(done, total, note="")`. The bar appears at the first call."""
    bar = make_progress_bars()

    def advance(done: float, total: float, note: str = "") -> None:
        if not bar.tasks:
            bar.add_task(title, total=total, completed=int(done))
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total, description=f"{title} {note}".strip())

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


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


def ignore_progress(*_: object) -> None:
    """An observer that does nothing."""


@dataclass(frozen=True)
class FitContext:
    seed: int = 0
    device: str = "cpu"
    observer: Observer = ignore_progress
    checkpoints: Path | None = None
    """A folder in which to keep what an interrupted fit can go on from."""
    pruner: Observer = ignore_progress
    """Hears of each epoch in the process that trains, so that it can end the fit by raising."""
