"""Results go to standard output; progress and messages to standard error."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

results = Console(markup=False, highlight=False, emoji=False)
messages = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(message: str) -> None:
    messages.print(message, soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    shown = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        shown.add_row(*(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row))
    return shown


def progress_lines() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=messages,
        speed_estimate_period=3600,
    )


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields `advance(done, total, note="")`. The bar appears at the first call."""
    bar = progress_lines()

    def advance(done: float, total: float, note: str = "") -> None:
        if not bar.tasks:
            bar.add_task(title, total=total, completed=int(done))
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total, description=f"{title} {note}".strip())

    try:
        yield advance
    finally:
        if bar.tasks:
            bar.stop()
