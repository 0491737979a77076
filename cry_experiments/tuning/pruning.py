"""Ending trials that are far behind the best one, or far slower."""

import time
from dataclasses import dataclass, field
from typing import Self

from optuna.trial import FrozenTrial

from cry_experiments.common.progress import TRAINING, ProgressEvent

_FAR_BEHIND = 0.1
"""A gap in UAR or R². It is several times what another seed changes."""
_SHARE_OF_EPOCHS_BEFORE_JUDGING = 1 / 3
_MAX_TIMES_SLOWER = 3
_SECONDS_ALWAYS_ALLOWED = 5
_SECONDS_ALLOWED_FOR_A_STARTING_POINT = 15
"""More than for other trials, or a quick but poor first trial would shut out the good starting points."""
_MIN_SECONDS_TO_EXTRAPOLATE = 0.5


class PrunedError(Exception):
    """A fit was ended early. It carries the reason, and the epochs that the fit had finished."""

    def __init__(self, reason: str, epochs: list[ProgressEvent]) -> None:
        super().__init__(reason, epochs)  # both are needed to unpickle it when it leaves a worker
        self.reason = reason
        self.epochs = epochs


@dataclass
class EpochPruner:
    """An observer of one fit's epochs, which raises PrunedError if the fit scores too low or takes too long.

    It sees scores of training subjects only.
    """

    min_score: float
    max_seconds: float
    _epochs: list[ProgressEvent] = field(default_factory=list)
    _first_epoch_ended: float = 0

    @classmethod
    def against(cls, best: FrozenTrial, is_starting_point: bool) -> Self:
        """Return a pruner that asks for half of the best trial's lead over chance, and for a time like that trial's."""
        best_score = best.value or 0
        half_lead = (best_score - best.user_attrs["chance"]) / 2
        always_allowed = _SECONDS_ALLOWED_FOR_A_STARTING_POINT if is_starting_point else _SECONDS_ALWAYS_ALLOWED
        return cls(
            min_score=best_score - max(half_lead, _FAR_BEHIND),
            max_seconds=max(_MAX_TIMES_SLOWER * best.user_attrs["fold_seconds"], always_allowed),
        )

    def __call__(self, event: ProgressEvent) -> None:
        if event.stage != TRAINING or not event.metrics:
            return
        if not self._epochs:
            self._first_epoch_ended = time.monotonic()
        self._epochs.append(event)
        if event.number >= event.of:
            return
        reason = self._why_hopeless(event) or self._why_too_slow(event)
        if reason:
            raise PrunedError(f"at epoch {event.number} of {event.of}, because {reason}", self._epochs)

    def _why_hopeless(self, event: ProgressEvent) -> str | None:
        reached = max(_epoch_score(epoch) for epoch in self._epochs)
        if event.number < _SHARE_OF_EPOCHS_BEFORE_JUDGING * event.of or reached >= self.min_score:
            return None
        return f"its score on training subjects had reached {reached:.3f}, where {self.min_score:.3f} was needed"

    def _why_too_slow(self, event: ProgressEvent) -> str | None:
        elapsed = time.monotonic() - self._first_epoch_ended  # the first epoch also pays for setting up
        if event.number == 1 or elapsed < _MIN_SECONDS_TO_EXTRAPOLATE:
            return None
        expected = elapsed / (event.number - 1) * event.of
        if expected <= self.max_seconds:
            return None
        return f"a fold would have taken {expected:.0f} s, where {self.max_seconds:.0f} s were allowed"


def is_far_behind(score: float, folds: int, best: FrozenTrial) -> bool:
    """Return whether a trial's score on its first `folds` folds is far below the best trial's on the same ones."""
    return score < best.intermediate_values[folds] - _FAR_BEHIND


def _epoch_score(epoch: ProgressEvent) -> float:
    """Return the UAR or R² on any validation rows, or else on the epoch's batches."""
    metrics = epoch.metrics
    if "batch_recall" in metrics:
        return metrics.get("val_uar", metrics["batch_recall"])
    return 1 - metrics.get("val_loss", metrics["train_loss"])  # a numeric target is standardised
