"""How a long job tells of its progress.

Messages and bars go through `logging`, which is silent until `show_progress` is called. A fit shows nothing itself: it
sends each `ProgressEvent` to the observer in its `FitContext`.
"""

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
say = _logger.info
warn = _logger.warning


class _ConsoleHandler(logging.Handler):
    """Prints messages through the console of the progress bars, so that they appear above the bars."""

    def emit(self, record: logging.LogRecord) -> None:
        _console.print(record.getMessage(), soft_wrap=True)


def show_progress(shown: bool = True) -> None:
    """Show messages and progress bars on standard error, as the command line does."""
    _logger.handlers = [_ConsoleHandler()] if shown else []
    _logger.propagate = not shown
    _logger.setLevel(logging.INFO if shown else logging.NOTSET)


def make_progress_bars() -> Progress:
    """Return a display for several progress bars."""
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
    """Show one progress bar, and yield its `advance(done, total, note="")`. It appears at the first call."""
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
"""The stage of a model's own epochs. It has no name, so that its curves are logged as plain `train_loss` and so on."""


class ProgressEvent(NamedTuple):
    """A finished step of a fit, such as an epoch.

    Attributes:
        number: Which step it was, from 1 to `of`. A model without epochs reports 1 of 1.
        of: The number of steps.
        metrics: The step's losses and scores. Without any, the event only moves a progress bar.
        stage: Names work other than the model's own epochs, such as a selector's generations.
        done: The share of the training that is done, where epochs differ in cost.
    """

    number: int
    of: int
    metrics: Mapping[str, float]
    stage: str = TRAINING
    done: float | None = None


Observer = Callable[[ProgressEvent], None]


def ignore_progress(*_: object) -> None:
    """Do nothing. This is the observer of a fit that nobody watches."""


@dataclass(frozen=True)
class FitContext:
    """What a fit is given besides its data.

    Attributes:
        seed: Seeds all its random choices.
        device: Where a network trains.
        observer: Receives each event, perhaps in another process.
        checkpoints: A folder in which to keep what an interrupted fit can go on from.
        pruner: Receives each epoch in the process that trains, so that it can end the fit by raising.
    """

    seed: int = 0
    device: str = "cpu"
    observer: Observer = ignore_progress
    checkpoints: Path | None = None
    pruner: Observer = ignore_progress
