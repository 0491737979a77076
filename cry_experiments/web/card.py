"""A stored model's card, as the page and an exported folder hold it."""

from dataclasses import dataclass

from cry_experiments.evaluation.scores import Verdict


@dataclass(frozen=True)
class Card:
    """What is known of how a stored model scored. The defaults are for a model whose run is not at hand.

    Attributes:
        text: The model card, as Markdown.
        target: The name of the column that the model predicts.
        mean_absolute_error: Its error on unseen subjects, if the target is a number.
    """

    title: str = "A model without a card"
    verdict: Verdict | None = None
    text: str = "Nothing is known here of the data that this model learnt from, or of how it scored."
    target: str = "label"
    mean_absolute_error: float | None = None
