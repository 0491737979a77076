"""A pipeline's answers in words for someone who has not seen its run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.data.segmentation import NO_CRY
from cry_experiments.evaluation.calibration import SimilarAnswers
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, UNLIKE_TRAINING, Classification
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.pipeline.pipeline import UNSURE, Pipeline
from cry_experiments.web.card import Card

_WARNINGS: dict[Verdict | None, str] = {
    "chance": "This model is not shown to be better than a guess on {subjects} that it has never heard.",
    "confounded": "This model's score is confounded: it may be going by the recording conditions, and not the {sound}.",
    "unverified": "This model's score is unverified: it may have been tested on {subjects} that it had learnt from.",
    "leaky": "This model's score is inflated: it was tested on {subjects} that it had learnt from.",
    None: "Nothing is known here of how this model scored.",
}
_SYNTHETIC = "This model learnt from synthetic cries: its answers say nothing about real ones."


@dataclass(frozen=True)
class Statement:
    kind: Literal["answer", "doubtful", "unsure", "no_cry", "episodes", "unusable"]
    """`doubtful` is an answer that nothing vouches for."""
    answer: str
    """In a word or two, for a table."""
    headline: str
    detail: str
    how_often_right: float | None = None
    probabilities: Sequence[tuple[str, float]] = ()


def unusable(reason: str) -> Statement:
    return Statement("unusable", "not usable", "This file can't be used", f"It is {reason}.")


@dataclass(frozen=True)
class Wording:
    pipeline: Pipeline
    card: Card

    @property
    def _nouns(self) -> dict[str, str]:
        of_cries = self.pipeline.cries is not None
        return {"subjects": "infants" if of_cries else "subjects", "sound": "cry" if of_cries else "sound"}

    @property
    def warnings(self) -> list[str]:
        """The reasons not to rely on any of its answers."""
        found = [_WARNINGS.get(self.pipeline.verdict, "").format(**self._nouns)]
        return list(filter(None, found + [_SYNTHETIC] * self.pipeline.provenance.synthetic))

    @property
    def scope(self) -> str:
        """What it can answer at all."""
        task = self.pipeline.predictor.task
        parts = [
            f"It knows only these answers: {abbreviate(task.classes, 12)}."
            if task.classes
            else f"It estimates a number: {self.card.target}."
        ]
        if isinstance(task, Classification) and task.threshold is not None:
            parts.append(f"It answers {task.positive} from a probability of {task.threshold:.2f}, to screen for it.")
        if not (self.pipeline.cries or self.pipeline.spec.segmentation.segment == "cries"):
            parts.append("It gives any sound an answer, cry or not.")
        return " ".join(parts)

    def of(self, answer: Mapping[str, Any]) -> Statement:
        """Takes a recording's or an episode's answer, as `described` gives it."""
        label, task = answer["label"], self.pipeline.predictor.task
        if label == NO_CRY and not answer["probabilities"]:
            return Statement(
                "no_cry", "no cry found", "No cry found", "So there is no answer. A faint cry can be missed."
            )
        if answer.get(UNLIKE_TRAINING) and self.pipeline.verdict != "chance":
            return self._unlike_training(answer)
        if not isinstance(task, Classification):
            return self._number(label)
        shares = list(answer["probabilities"].items())
        guess = f"The model leans to {label}, but"
        if self.pipeline.verdict == "chance":
            return Statement("unsure", "unsure", "Unsure", f"{guess} it is no better than a guess.", None, shares)
        vouched_for = not self.warnings and HOW_OFTEN_RIGHT in answer
        if not task.reliability or not (vouched_for or answer[UNSURE]):
            detail = self.warnings[0] if self.warnings else "It isn't known how often such an answer is right."
            return Statement("doubtful", label, f"The model says {label}", detail, None, shares)
        answered, probability = task.classes.index(label), answer["probabilities"][label]
        if not task.reliability.is_known(answered, probability):
            toss_up = task.reliability.is_toss_up(answered, probability)
            reason = "it is too close to call" if toss_up else "too few such answers were ever tested"
            return Statement("unsure", "unsure", "Unsure", f"{guess} {reason}.", None, shares)
        like, right = SimilarAnswers.of(task.reliability, answered, probability), answer.get(HOW_OFTEN_RIGHT)
        if right is None or self.warnings:
            return Statement("unsure", "unsure", "Unsure", f"{guess} hardly beats a guess here.", None, shares)
        tested = f", among the {like.subjects:,} who got one" if like.subjects else ""
        record = (
            f"On {self._nouns['subjects']} that it had never heard, such an answer was right {right:.0%} of the "
            f"time{tested}. Always guessing {label} was right {like.class_share:.0%} of the time."
        )
        if answer[UNSURE]:
            return Statement(
                "unsure", "unsure", "Unsure", f"{guess} hardly beats a guess here. {record}", right, shares
            )
        headline = f"This sounds like {label}" if right > 0.5 else f"This may be {label}"
        return Statement("answer", label, headline, record, right, shares)

    def _unlike_training(self, answer: Mapping[str, Any]) -> Statement:
        label = answer["label"]
        said = f"puts {self.card.target} at {label:.3g}" if isinstance(label, float) else f"leans to {label}"
        detail = f"The model {said}, but it was never tested on a recording like this one."
        shares = list((answer["probabilities"] or {}).items())
        return Statement("unsure", "unlike the training data", "Unlike the training data", detail, None, shares)

    def _number(self, value: float) -> Statement:
        target, error = self.card.target, self.card.mean_absolute_error
        if self.pipeline.verdict == "chance":
            detail = f"The model puts {target} at {value:.3g}, but it is no better than guessing the average."
            return Statement("unsure", "unsure", "Unsure", detail)
        if self.warnings or error is None:
            detail = self.warnings[0] if self.warnings else "It isn't known how far off such an answer is."
            return Statement("doubtful", f"{value:.4g}", f"The model puts {target} at {value:.4g}", detail)
        detail = f"On {self._nouns['subjects']} that it had never heard, it was off by {error:.3g} on average."
        return Statement("answer", f"{value:.4g}", f"{target} is about {value:.4g}", detail)


def of_episodes(episodes: Sequence[Statement]) -> Statement:
    """A recording of several episodes gets no answer of its own: how often that is right was never measured."""
    title, answers = f"{count_noun(len(episodes), 'episode')} of crying", Counter(own.answer for own in episodes)
    listed = abbreviate((f"{answer} ({times})" for answer, times in answers.most_common()), 8)
    return Statement("episodes", count_noun(len(episodes), "episode"), title, f"Each has its own answer: {listed}.")
