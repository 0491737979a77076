"""What is known of how a stored model scored."""

from dataclasses import dataclass

from cry_experiments.evaluation.verdict import Verdict


@dataclass(frozen=True)
class Card:
    title: str = "A model without a card"
    verdict: Verdict | None = None
    """None if its run is not at hand."""
    text: str = "Nothing is known here of the data that this model learnt from, or of how it scored."
    """The model card, as Markdown."""
    target: str = "label"
    mean_absolute_error: float | None = None
    """On unseen subjects, if the target is a number."""
