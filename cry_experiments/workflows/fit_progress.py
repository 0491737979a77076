"""How far a run's fits are, and the time left."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import TaskID

from cry_experiments.common.deadline import check_time
from cry_experiments.common.progress import TRAINING, ProgressEvent, progress_lines
from cry_experiments.selection import FRONT
from cry_experiments.training.cross_validation import FoldObserver
from cry_experiments.training.fold_jobs import FINAL


@contextmanager
def training_progress(title: str, fits: int) -> Iterator[FoldObserver]:
    """A line for the whole run, and one for each fit that is in a stage of its own."""
    done: dict[int, float] = {}
    stages: dict[tuple[int, str], TaskID] = {}

    def show(fold: int, event: ProgressEvent) -> None:
        check_time()
        if event.stage == TRAINING:
            done[fold] = event.done or event.number / event.of
            lines.update(whole, completed=sum(done.values()))
        elif event.stage != FRONT and (fold, event.stage) not in stages:
            name = "final fit" if fold == FINAL else f"fold {fold}"
            stages[fold, event.stage] = lines.add_task(f"  {name}: {event.stage}")
        for (own_fold, stage), line in stages.items():
            if (own_fold, stage) == (fold, event.stage):
                lines.update(line, completed=event.number, total=event.of, visible=event.number < event.of)
            elif done.get(own_fold) == 1:
                lines.update(line, visible=False)

    with progress_lines() as lines:
        whole = lines.add_task(title, total=fits)
        yield show
        lines.update(whole, completed=fits)
        for line in stages.values():
            lines.remove_task(line)
