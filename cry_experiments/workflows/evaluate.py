"""`cry evaluate`: scores a stored model on another corpus."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import yaml

from cry_experiments.config import resolve_config
from cry_experiments.corpus.groups import subject_key
from cry_experiments.corpus.listing import Skipped
from cry_experiments.corpus.loading import build_corpus, list_clips, measure_clips
from cry_experiments.corpus.sources import locate
from cry_experiments.corpus.splits import TEST, with_groups
from cry_experiments.evaluation.assessment import Assessment, Verdict
from cry_experiments.evaluation.predictions import prediction_rows
from cry_experiments.evaluation.report import Report
from cry_experiments.text import count, folded, some
from cry_experiments.tracking.models import load_classifier
from cry_experiments.tracking.results import log_report, log_skipped
from cry_experiments.tracking.runs import new_run
from cry_experiments.training.classifier import Classifier
from cry_experiments.workflows._outcome import Outcome
from cry_experiments.workflows._setup import corpus_notes, show_census
from cry_experiments.workflows._summary import show_summary
from feature_store.errors import InputError
from feature_store.workers import worker_count


@dataclass(frozen=True)
class Evaluation(Outcome):
    run_id: str
    verdict: Verdict
    metrics: dict[str, float]
    report: Report = field(repr=False)

    def show(self) -> None:
        show_summary(self.report)


def evaluate(
    model_uri: str,
    *,
    distinct_subjects: bool = False,
    jobs: int | None = None,
    experiment: str | None = None,
    **options: Any,
) -> Evaluation:
    """`distinct_subjects` says that none of the corpus's infants is one of the model's, whatever their ids."""
    classifier, config = load_classifier(model_uri), resolve_config(**options)
    predictor, source = classifier.predictor, locate(config.data)
    corpus = build_corpus(source, measure_clips(list_clips(source, config), classifier.feature_set, worker_count(jobs)))
    show_census(corpus)
    clips, left_out = _unseen(with_groups(corpus.clips), classifier, distinct_subjects)

    probabilities = predictor.probabilities(corpus.features, clips.index.to_numpy())
    predictions = prediction_rows(clips.assign(fold=TEST), "test", probabilities, predictor.classes, predictor.classes)
    verifiable = corpus.has_subjects and bool(classifier.seen_subjects or distinct_subjects)
    assessment = Assessment(predictions, "subject" if verifiable else "given")
    skipped = corpus.skipped + left_out
    asked = {"model_uri": model_uri, "data": source.data, "distinct_subjects": distinct_subjects}
    asked |= config.model_dump(mode="json", include={"label", "classes", "subject_pattern"})
    notes = corpus_notes(corpus, skipped) + assessment.notes()
    report = Report(f"the stored {predictor.model.name}", source.title, assessment, notes, yaml.safe_dump(asked))

    name = f"evaluate {predictor.model.name} on {source.name}"
    with new_run(name, "evaluate", experiment, {"cry.model": predictor.model.name}).ending() as run:
        run.log_params(asked)
        run.log_corpus(corpus, "evaluation")
        log_skipped(run, skipped)
        log_report(run, report)
    return Evaluation(run.id, assessment.verdict, assessment.metrics(), report)


def _unseen(clips: pd.DataFrame, classifier: Classifier, distinct: bool) -> tuple[pd.DataFrame, list[Skipped]]:
    """The clips that the model can fairly be scored on, under its own spelling of their classes."""
    classes = classifier.predictor.classes
    labels = clips["label"].map(folded).map({folded(name): name for name in classes})
    heard = clips["audio"].isin(classifier.seen_audio)
    known = clips["subject"].map(subject_key).isin([] if distinct else map(subject_key, classifier.seen_subjects))
    causes = {
        "seen in training: the model was trained on this audio": heard,
        "seen in training: the model was trained on its subject": clips["group"].isin(clips["group"][heard | known]),
        f"unknown class: the model knows {some(classes, 8)}": labels.isna(),
    }
    reasons = pd.Series(np.select(list(causes.values()), list(causes), ""), index=clips.index)
    kept = clips.assign(label=labels)[reasons == ""]
    if kept["label"].nunique() < 2:
        tally = "".join(f"\n  {count(n, 'clip')}, {reason}" for reason, n in reasons.value_counts().items() if reason)
        hint = (
            "\nIf equal subject ids are different infants, add --distinct-subjects." if (known & ~heard).any() else ""
        )
        raise InputError(f"Fewer than two classes are left to score. Left out:{tally or ' nothing.'}{hint}")
    return kept, [Skipped(clip, reason) for clip, reason in zip(clips["clip"], reasons, strict=True) if reason]
