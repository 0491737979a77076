"""A stored model's card, and its answers in words, for someone who has not seen its run."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cry_experiments.common.text import abbreviate, casefold, clean_text, count_noun
from cry_experiments.data.extraction import NO_CRY
from cry_experiments.evaluation.calibration import SimilarAnswers
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, UNLIKE_TRAINING, Classification
from cry_experiments.pipeline.episodes import Crying
from cry_experiments.pipeline.pipeline import UNSURE, Pipeline
from feature_store.errors import InputError, unknown_name_error

_VERDICT_WARNINGS: dict[Verdict | None, str] = {
    "chance": "This model is not shown to be better than a guess on {subjects} that it has never heard.",
    "confounded": "This model's score is confounded: it may be going by the recording conditions, and not the {sound}.",
    "unverified": "This model's score is unverified: it may have been tested on {subjects} that it had learnt from.",
    "leaky": "This model's score is inflated: it was tested on {subjects} that it had learnt from.",
    None: "Nothing is known here of how this model scored.",
}
_SYNTHETIC_WARNING = "This model learnt from synthetic cries: its answers say nothing about real ones."
_PLAIN_REASONS = {
    r"silent: it never rises above \S+ dBFS": "silent, or far too quiet",
    r"corrupt, or not a supported audio format \([^)]*\)": "not a recording, or too damaged to open",
    r"\bcorrupt: ": "damaged: ",
    r"unmeasurable: .*? gave no values for it": "not a sound that this model can measure",
}
_MAX_MEANING_LENGTH = 300


@dataclass(frozen=True)
class Card:
    """What is known of how a stored model scored. The defaults are for a model whose run is not at hand.

    Attributes:
        text: The model card, as Markdown.
        target: The name of the column that the model predicts.
        mean_absolute_error: Its error on unseen subjects, if the target is a number.
        run_id: The run that trained it, so that an evaluation of an exported folder goes on the registered card.
        meanings: The researcher's line on what a class meant, by the class's name.
    """

    title: str = "A model without a card"
    verdict: Verdict | None = None
    text: str = "Nothing is known here of the data that this model learnt from, or of how it scored."
    target: str = "label"
    mean_absolute_error: float | None = None
    run_id: str | None = None
    meanings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Statement:
    """What the page says of one recording or episode."""

    kind: Literal["answer", "doubtful", "unsure", "no_cry", "episodes", "unusable"]
    """`doubtful` is an answer that nothing vouches for."""
    answer: str
    """The answer in a word or two, for a table."""
    headline: str
    detail: str
    how_often_right: float | None = None
    """Only an `answer` has it. Beside "unsure", a high share would pass for the more reliable answer."""
    probabilities: Sequence[tuple[str, float]] = ()
    meaning: str | None = None
    """What the class that was answered meant in the study."""


@dataclass(frozen=True)
class Wording:
    """The sentences about one model: its warnings, its scope and its answers."""

    pipeline: Pipeline
    card: Card

    @property
    def warnings(self) -> list[str]:
        """The reasons not to rely on any of the model's answers."""
        warnings = []
        if self.pipeline.verdict in _VERDICT_WARNINGS:
            sound = "sound" if self.pipeline.cries is None else "cry"
            warnings.append(_VERDICT_WARNINGS[self.pipeline.verdict].format(subjects=self._subjects, sound=sound))
        if self.pipeline.provenance.synthetic:
            warnings.append(_SYNTHETIC_WARNING)
        return warnings

    @property
    def scope(self) -> str:
        """What the model can answer at all."""
        task = self.pipeline.predictor.task
        if task.classes:
            scope = f"It knows only these answers: {abbreviate(task.classes, 12)}."
        else:
            scope = f"It estimates a number: {self.card.target}."
        if isinstance(task, Classification) and task.threshold is not None:
            scope += f" It answers {task.positive} from a probability of {task.threshold:.2f}, to screen for it."
        if not self.pipeline.cries and self.pipeline.spec.segmentation.segment != "cries":
            scope += " It gives any sound an answer, cry or not."
        return scope

    @property
    def limits(self) -> list[str]:
        """How far the model can be trusted, for a reader to whom its card would say little."""
        tested = f"It was tested on {self._subjects} that it had never heard, and did better than a guess."
        limits = self.warnings or [f"{tested} It can still be wrong."]
        if self.pipeline.predictor.subject_task:
            limits.append("It was tested on several recordings of each together, and this page answers each alone.")
        if self.pipeline.predictor.task.classes:
            limits.append("It can't recognise anything that is not among its answers.")
        limits.append("It may do worse on another ward, with another microphone or at another age.")
        return limits

    def describe_answer(self, answer: Mapping[str, Any]) -> Statement:
        """Return the statement for a recording's or an episode's answer, as `answer_as_json` gives it."""
        if answer["label"] == NO_CRY and not answer["probabilities"]:
            detail = "So there is no answer. A faint cry can be missed."
            return Statement("no_cry", "no cry found", "No cry found", detail)
        if answer.get(UNLIKE_TRAINING) and self.pipeline.verdict != "chance":
            return self._describe_unlike_training(answer)
        task = self.pipeline.predictor.task
        if isinstance(task, Classification):
            return self._describe_class(answer, task)
        return self._describe_number(answer["label"])

    @property
    def _subjects(self) -> str:
        return "subjects" if self.pipeline.cries is None else "infants"

    def _describe_class(self, answer: Mapping[str, Any], task: Classification) -> Statement:
        label = answer["label"]
        probabilities = list(answer["probabilities"].items())
        meaning = self.card.meanings.get(label)

        def unsure(reason: str) -> Statement:
            detail = f"The model leans to {label}, but {reason}"
            return Statement("unsure", "unsure", "Unsure", detail, None, probabilities)

        if self.pipeline.verdict == "chance":
            return unsure("it is no better than a guess.")
        is_vouched_for = not self.warnings and HOW_OFTEN_RIGHT in answer
        if not task.reliability or not (is_vouched_for or answer[UNSURE]):
            detail = self.warnings[0] if self.warnings else "It isn't known how often such an answer is right."
            return Statement("doubtful", label, f"The model says {label}", detail, None, probabilities, meaning)

        class_index = task.classes.index(label)
        probability = answer["probabilities"][label]
        if not task.reliability.is_known(class_index, probability):
            if task.reliability.is_toss_up(class_index, probability):
                return unsure("it is too close to call.")
            return unsure("too few such answers were ever tested.")
        how_often_right = answer.get(HOW_OFTEN_RIGHT)
        if how_often_right is None or self.warnings:
            return unsure("hardly beats a guess here.")

        similar = SimilarAnswers.of(task.reliability, class_index, probability)
        among = f", among the {similar.subjects:,} who got one" if similar.subjects else ""
        track_record = (
            f"On {self._subjects} that it had never heard, such an answer was right {how_often_right:.0%} of the "
            f"time{among}. Always guessing {label} was right {similar.class_share:.0%} of the time."
        )
        if answer[UNSURE]:
            return unsure(f"hardly beats a guess here. {track_record}")
        headline = f"This sounds like {label}" if how_often_right > 0.5 else f"This may be {label}"
        return Statement("answer", label, headline, track_record, how_often_right, probabilities, meaning)

    def _describe_number(self, value: float) -> Statement:
        target = self.card.target
        error = self.card.mean_absolute_error
        if self.pipeline.verdict == "chance":
            detail = f"The model puts {target} at {value:.3g}, but it is no better than guessing the average."
            return Statement("unsure", "unsure", "Unsure", detail)
        if self.warnings or error is None:
            detail = self.warnings[0] if self.warnings else "It isn't known how far off such an answer is."
            return Statement("doubtful", f"{value:.4g}", f"The model puts {target} at {value:.4g}", detail)
        detail = f"On {self._subjects} that it had never heard, it was off by {error:.3g} on average."
        return Statement("answer", f"{value:.4g}", f"{target} is about {value:.4g}", detail)

    def _describe_unlike_training(self, answer: Mapping[str, Any]) -> Statement:
        label = answer["label"]
        claim = f"puts {self.card.target} at {label:.3g}" if isinstance(label, float) else f"leans to {label}"
        detail = f"The model {claim}, but it was never tested on a recording like this one."
        probabilities = list((answer["probabilities"] or {}).items())
        return Statement("unsure", "unlike the training data", "Unlike the training data", detail, None, probabilities)


def describe_episodes(episodes: Sequence[Statement]) -> Statement:
    """Return the statement for a recording of several episodes.

    It gets no answer of its own, because how often that would be right was never measured.
    """
    counts = Counter(episode.answer for episode in episodes)
    answers = abbreviate((f"{answer} ({count})" for answer, count in counts.most_common()), 8)
    number = count_noun(len(episodes), "episode")
    return Statement("episodes", number, f"{number} of crying", f"Each has its own answer: {answers}.")


def describe_unusable(reason: str) -> Statement:
    """Return the statement for a file that gets no answer, for a reason such as "silent"."""
    return Statement("unusable", "not usable", "This file can't be used", f"It is {in_plain_words(reason)}.")


def in_plain_words(text: str) -> str:
    """Reword any reasons in a text for which a sound was refused, where they are in an engineer's terms."""
    for pattern, plain in _PLAIN_REASONS.items():
        text = re.sub(pattern, plain, text)
    return text


def describe_crying(crying: Crying) -> dict[str, Any]:
    """Return how long a recording's crying lasts: in words, and in the `seconds` that `cry predict` gives."""
    seconds = crying.by_hour().drop(columns="hour").sum().round(3).to_dict()
    headline = f"Crying for {_format_time(seconds['crying_seconds'])} of {_format_time(crying.seconds)}"
    detail = f"Without the pauses between single cries, it is {_format_time(seconds['cry_unit_seconds'])}."
    return {"headline": headline if crying.cries else None, "detail": detail, "seconds": seconds}


def _format_time(seconds: float) -> str:
    if seconds < 1:
        return "under a second"
    minutes, rest = divmod(round(seconds), 60)
    return " ".join(f"{number}\u00a0{unit}" for number, unit in [(minutes, "min"), (rest, "s")] if number)


def parse_meanings(given: Mapping[str, str] | Sequence[str] | None, classes: Sequence[str]) -> dict[str, str]:
    """Return the lines of `--meaning`, under the model's spelling of its classes."""
    if given and not classes:
        raise InputError("--meaning is for classes, and this model predicts a number. Leave it out.")
    if isinstance(given, Mapping):
        pairs = [(str(name), str(line)) for name, line in given.items()]
    else:
        texts = [given] if isinstance(given, str) else given or []
        pairs = [text.partition("=")[::2] for text in texts]

    spellings = {casefold(name): name for name in classes}
    meanings = {}
    for name, line in pairs:
        if not 0 < len(clean_text(line)) <= _MAX_MEANING_LENGTH:
            raise InputError(
                f"--meaning for '{name}' needs a line of up to {_MAX_MEANING_LENGTH} characters. "
                f'Write it as --meaning "{classes[0]}=What that meant in your study".'
            )
        if casefold(name) not in spellings:
            raise unknown_name_error("class, before = in --meaning,", name, classes)
        meanings[spellings[casefold(name)]] = clean_text(line)
    return meanings
